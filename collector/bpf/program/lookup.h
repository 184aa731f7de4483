// SPDX-License-Identifier: MIT OR GPL-2.0
//
// From a task to its process, and from an address to its rule.

// visible_pid returns a process's number in the daemon's PID namespace, or 0.
// bpf_get_ns_current_pid_tgid would fail for one in a namespace nested there.
INLINE u32 visible_pid(u64 leader_pid)
{
	u64 number = leader_pid;
	u32 levels;

	probe_read_kernel(&levels, sizeof(levels), &((struct pid *)leader_pid)->level);
	number += FIELD_OFFSET(struct pid, numbers);
	for (u32 level = 0; level <= MAX_PID_NS_LEVEL && level <= levels; level++) {
		struct upid *upid = (void *)number + level * TYPE_SIZE(struct upid);
		struct pid_namespace *ns;
		u32 inode, nr;

		probe_read_kernel(&ns, sizeof(ns), &upid->ns);
		probe_read_kernel(&inode, sizeof(inode), &ns->ns.inum);
		if (inode == pid_namespace) {
			probe_read_kernel(&nr, sizeof(nr), &upid->nr);
			return nr;
		}
	}
	return 0;
}

INLINE bool same_incarnation(const struct incarnation *a, const struct incarnation *b)
{
	return a->start_time == b->start_time && a->mm == b->mm && a->exec_id == b->exec_id && a->tgid == b->tgid;
}

// identify notes whose stack is to be walked.
INLINE void identify(struct state *s, struct task_struct *task)
{
	struct incarnation key = {task->group_leader->start_time, (u64)task->mm, task->self_exec_id, task->tgid};

	if (same_incarnation(&key, &s->incarnation))
		return;
	s->incarnation = key;
	s->sighting.first_seen = 0;
	s->program_inode = task->mm->exe_file->f_inode->i_ino;
	s->leader_pid = (u64)task->group_leader->thread_pid;
}

INLINE bool has_witness(const struct process *process)
{
	u32 value;

	return process->witness && read_user(&value, sizeof(value), process->witness) && value == process->witness_value;
}

// find_process fills s->process. It returns GO_ON, or how the walk ends.
//
// Mappings published before this incarnation was first seen may be those of an
// earlier one: of a program that has since called exec, or whose PID was reused.
// They count only if they have a witness.
VERIFIED_ALONE int find_process(struct state *s)
{
	if (!s)
		return HAND_OVER;
	if (!s->sighting.first_seen) {
		struct incarnation key = s->incarnation;
		struct sighting *seen = map_lookup_elem(&sightings, &key);
		if (seen) {
			s->sighting = *seen;
		} else {
			struct sighting now = {ktime_get_ns(), visible_pid(s->leader_pid)};

			map_update_elem(&sightings, &key, &now, 0);
			s->sighting = now;
		}
	}
	u64 pid = s->sighting.pid, first_seen = s->sighting.first_seen;
	if (!pid)
		return CUT_NO_MAPPING;

	s->epoch = current_epoch();
	fence(s);
	volatile struct bucket *bucket = element(&directory, pid % BUCKETS);
	if (!bucket)
		return HAND_OVER;
	for (int way = 0; way < WAYS; way++) {
		u64 slot = bucket->slots[way];
		if (slot >> 32 != pid)
			continue;
		struct process *process = element(&mappings, slot);
		if (!process)
			break;
		s->process = *process;
		s->first_mapping = slot + 1;
		if (s->process.as_of < first_seen && !has_witness(&s->process))
			return HAND_OVER;
		return still_valid(s) ? GO_ON : HAND_OVER;
	}
	return HAND_OVER;
}

// Neither a process's mappings nor a page's rows number more than 1<<16.
enum { SEARCH_STEPS = 16 };

// last_mapping returns the position of the last of count mappings that starts
// at or before pc, or that of the first.
VERIFIED_ALONE u32 last_mapping(u32 first, u32 count, u64 pc)
{
	for (int i = 0; i < SEARCH_STEPS && count > 1; i++) {
		u32 half = count / 2;
		struct mapping *m = element(&mappings, first + half);
		if (!m)
			break;
		// Without a branch, as user addresses have no top bit.
		first += half & (((m->start - pc - 1) >> 63) * -1);
		count -= half;
	}
	return first;
}

INLINE struct mapping *mapping_at(struct state *s, u64 address)
{
	if (!s->process.count)
		return 0;
	struct mapping *m = element(&mappings, last_mapping(s->first_mapping, s->process.count, address));
	return m && address >= m->start && address < m->end ? m : 0;
}

// kind_at returns the enum code_kind of an address.
VERIFIED_ALONE u32 kind_at(struct state *s, u64 address)
{
	struct mapping *m = s ? mapping_at(s, address) : 0;
	return m ? m->kind : UNMAPPED;
}

INLINE u32 table_word(u32 table, u32 at)
{
	union cell *cell = element(&tables, table + at / 4);
	return cell ? cell->words[at % 4] : 0;
}

// rule_index returns the number of the rule at a file offset; rule 0 is NO_RULE.
VERIFIED_ALONE u32 rule_index(u32 table, u64 offset)
{
	union cell *cell = element(&tables, table);
	if (!cell || offset >> 16 >= cell->header.pages)
		return 0;
	u32 page = cell->header.pages_at + (offset >> 16);
	u32 first = table_word(table, page), count = table_word(table, page + 1) - first;
	u64 key = (u32)offset << 16 | 0xffff;

	first += cell->header.rows_at;
	for (int i = 0; i < SEARCH_STEPS && count > 1; i++) {
		u32 half = count / 2;
		u64 below = (table_word(table, first + half) - key - 1) >> 63;
		OPAQUE(below);
		first += half * below;
		count -= half;
	}
	return (u16)table_word(table, first);
}

INLINE struct cached_rule *cache_slot(struct state *s, u64 pc)
{
	u64 index = ((pc + s->process.serial) * 0x9e3779b97f4a7c15) >> (64 - CACHE_BITS);
	return &s->cache[index];
}

INLINE bool holds(struct state *s, const struct cached_rule *c, u64 pc)
{
	return c->pc == pc && c->serial == s->process.serial;
}

// plain_reach returns the reach of a rule that needs only the stack pointer or
// the frame pointer, and whole words below the CFA; for any other, 0.
INLINE u32 plain_reach(const struct rule *r)
{
	s32 bx = 8 * r->bx, lowest = r->ra;

	if (r->kind != OFFSETS || r->flags & ~KEEPS_OTHERS || (r->base != REG_SP && r->base != REG_FP))
		return 0;
	if (r->ra >= 0 || r->fp > 0 || bx > 0 || (r->ra | r->fp) & 7 || r->fp == LOST_FP || r->bx == LOST_BX)
		return 0;
	if (r->fp < lowest)
		lowest = r->fp;
	return bx < lowest ? -bx : -lowest;
}

// cache_rule puts the rule at pc in its cache slot, and reports whether it could.
VERIFIED_ALONE int cache_rule(struct state *s, u64 pc)
{
	if (!s)
		return false;
	struct mapping *m = mapping_at(s, pc);
	if (!m)
		return false;

	struct rule rule = {.kind = FRAME_POINTER};
	u32 kind = *(volatile u32 *)&m->kind;
	if (s->narrow || kind == FRAMED) {
	} else if (kind == ANONYMOUS) {
		rule.cfa = JIT_UNCHECKED;
	} else if (kind == TRAMPOLINE) {
		if (!s->exact)
			rule = (struct rule){.cfa = 16, .ra = -8, .base = REG_SP, .kind = OFFSETS, .flags = KEEPS_OTHERS};
		else
			rule.kind = NO_RULE;
	} else if (kind == HOTSPOT) {
		rule = (struct rule){.fp = m->table, .kind = m->table == NO_JVM ? NO_RULE : CODE_CACHE};
	} else if (kind == UNTABLED) {
		rule.flags = IN_UNTABLED;
	} else if (kind == TABLED) {
		union cell *cell = element(&tables, m->table + 1 + rule_index(m->table, pc - m->start + m->offset));
		if (!cell)
			return false;
		rule = cell->rule;
	} else {
		return false;
	}
	if (!still_valid(s))
		return false;
	*cache_slot(s, pc) = (struct cached_rule){pc, s->process.serial, plain_reach(&rule), rule};
	return true;
}
