// SPDX-License-Identifier: MIT OR GPL-2.0
//
// The walk of a task's user stack. It knows nothing of what set it off: an entry
// gives it a state, a task and that task's user registers.

// The most native frames that an interpreter is expected to take for one call.
enum { DISPATCH_FRAMES = 6 };

INLINE void append_user(struct state *s, u64 pc)
{
	u64 at = s->record.kernel + s->record.user;

	OPAQUE(at);
	if (at < MAX_KERNEL_DEPTH + MAX_USER_DEPTH) {
		s->record.addresses[at] = pc;
		s->stack_pointers[s->record.user % MAX_USER_DEPTH] = s->values[REG_SP];
		s->record.user++;
	}
}

#include "hotspot.h"

// visit_frame records one frame and moves to its caller.
INLINE int visit_frame(struct state *s)
{
	u64 pc = s->pc - !s->exact;
	struct cached_rule *cached = cache_slot(s, pc);

	if (!holds(s, cached, pc) && !cache_rule(s, pc))
		return HAND_OVER;
	bool uncalled = cached->rule.kind == SIGNAL_RETURN || cached->rule.kind == PLANTED;
	int outcome = GO_ON;
	if (s->unchecked && !uncalled && s->pc != s->last_call) { // an interpreter's frames all have one
		outcome = follows_call(s->pc);
		s->last_call = s->pc;
	}
	s->unchecked = false;
	if (outcome == GO_ON && cached->rule.kind == CODE_CACHE) {
		outcome = visit_java_frame(s, &cached->rule);
	} else if (outcome == GO_ON) {
		if (s->record.user == s->depth)
			return CUT_DEPTH;
		if (cached->rule.flags & IN_UNTABLED)
			s->skipped = CUT_NO_TABLE;
		append_user(s, uncalled ? s->pc : pc);
		outcome = may_be_v8(&cached->rule) ? step_v8(s, cached->rule.kind, cached->rule.flags & CHECKED) : FOLLOW_RULE;
		if (outcome == FOLLOW_RULE && may_skip_callers(s, &cached->rule))
			s->skipped = CUT_FRAME_POINTERS;
		if (outcome == FOLLOW_RULE)
			outcome = step(s, &cached->rule);
		if (outcome == HAND_OVER) // the daemon begins with this frame
			s->record.user--;
	}
	return outcome < GO_ON && s->skipped ? s->skipped : outcome;
}

// visit_plain_frames does what visit_frame would, for as long as the rules are
// cached and plain and their slots are in the window. That is most of any stack.
// Keeping the walk in registers makes it several times faster. It forgets the
// registers that have no field, whatever KEEPS_OTHERS says.
INLINE void visit_plain_frames(struct state *s)
{
	enum { FRAMES = 32 };
	u64 pc = s->pc - 1, sp = s->values[REG_SP];
	u64 *next = &s->record.addresses[0];
	u64 count = s->record.kernel + s->record.user, user = s->record.user;
	u32 n;

	OPAQUE(count);
	OPAQUE(user);
	if (s->narrow || s->exact || s->unchecked || !has(s, REG_SP) || !has(s, REG_FP) ||
	    s->record.user + FRAMES > s->depth || count > MAX_KERNEL_DEPTH + MAX_USER_DEPTH - FRAMES || user > MAX_USER_DEPTH - FRAMES)
		return;
	next += count;
	u32 *next_sp = &s->stack_pointers[user];
#pragma nounroll
	for (n = 0; n < FRAMES; n++) {
		const struct cached_rule *c = cache_slot(s, pc);
		if (!holds(s, c, pc) || !c->reach)
			break;
		u64 cfa = (c->rule.base == REG_SP ? sp : s->values[REG_FP]) + c->rule.cfa;
		u64 at = cfa - s->window_start;
		if (at > s->window_size || at < c->reach || cfa < sp + (ARM ? 1 : c->reach))
			break;
		u64 ra = window_word(s, at + c->rule.ra) & address_mask;
		if (!ra)
			break;
		if (c->rule.fp)
			s->values[REG_FP] = window_word(s, at + c->rule.fp);
		if (!ARM && c->rule.bx) {
			s->values[REG_BX] = window_word(s, at + 8 * c->rule.bx);
			s->known |= 1u << REG_BX;
		}
		*next++ = pc;
		*next_sp++ = sp;
		pc = ra - 1;
		sp = cfa;
	}
	if (n)
		s->known &= WITH_FIELDS | 1u << REG_SP;
	s->values[REG_SP] = sp;
	s->pc = pc + 1;
	s->record.user += n;
}

static long some_frames(u32 index, struct state **state)
{
	struct state *s = *state;

	s->outcome = visit_frame(s);
	if (s->outcome != GO_ON)
		return true;
	visit_plain_frames(s);
	return false;
}

// task_regs_address returns task_pt_regs as a number, which the verifier lets be compared.
INLINE u64 task_regs_address(struct state *s, struct task_struct *task)
{
	volatile u64 *word = &s->saved[0];

	*word = (u64)task_pt_regs(task);
	return *word;
}

// is_entering_kernel reports whether task_pt_regs may be stale, because the
// kernel was interrupted with its stack pointer at kernel_sp while it was yet to
// fill them. Only x86-64's non-maskable interrupts can do that. Like
// perf_get_regs_user it looks for a stack pointer within them; and also for one
// that is still the user's, or on the entry stack.
INLINE bool is_entering_kernel(struct state *s, struct task_struct *task, u64 kernel_sp)
{
	const u64 cpu_entry_area = 0xfffffe0000000000;

	if (ARM)
		return false;
	return kernel_sp >> 63 == 0 || kernel_sp >> 39 == cpu_entry_area >> 39 ||
	       kernel_sp - task_regs_address(s, task) - 1 < sizeof(s->saved);
}

// take_task_registers puts in s->saved the user registers of a task that is in
// the kernel, with its stack pointer at kernel_sp. It returns GO_ON, or the cut
// of a stack without user frames.
INLINE int take_task_registers(struct state *s, struct task_struct *task, u64 kernel_sp)
{
	if (is_entering_kernel(s, task, kernel_sp))
		return CUT_SWITCHING;
	if (probe_read_kernel(s->saved, sizeof(s->saved), task_pt_regs(task)))
		return CUT_BAD_STACK;
	return s->saved[PT_PC] ? GO_ON : WHOLE; // io_uring's workers have none
}

// has_user_context is false for kernel threads and for threads inside exit.
INLINE bool has_user_context(struct task_struct *task)
{
	return !(task->flags & PF_KTHREAD) && task->mm;
}

INLINE void begin_record(struct state *s)
{
	s->record.generation = s->record.kernel = s->record.user = s->record.rest = 0;
	s->record.runtime_frames = s->record.runtime_cut = s->record.precedes_copy = 0;
	s->first_pc = 0;
}

// walk_user appends the task's user frames, from the pt_regs in s->saved, and
// stages those of its runtime. It returns the cut, or HAND_OVER.
INLINE int walk_user(void *ctx, struct state *s, struct task_struct *task, u32 ring)
{
	const u8 pt_regs[16] = {10, 12, 11, 5, 13, 14, 4, PT_SP, 9, 8, 7, 6, 3, 2, 1, 0};

	take_saved(s, pt_regs, PT_PC);
	s->narrow = IS_NARROW(s->saved[PT_MODE]);
	if (ARM && s->narrow)
		s->values[REG_SP] = s->values[13];
	s->first_pc = s->pc;
	s->first_sp = s->values[REG_SP];
	s->first_fp = s->values[REG_FP];
	s->unsure = s->in_scheduler = s->unchecked = false;
	s->skipped = WHOLE;
	s->window_size = s->last_call = 0;
	s->java.end = 0;

	identify(s, task);
	walk_python(ctx, s, task, ring);
	// An interpreter's own frames do not count towards the depth.
	s->depth = depth + DISPATCH_FRAMES * s->record.runtime_frames;
	if (s->depth > MAX_USER_DEPTH)
		s->depth = MAX_USER_DEPTH;
	s->process.serial = 0;
	s->v8.presence = V8_UNASKED;
	s->outcome = find_process(s);
	if (s->outcome == GO_ON) {
		struct state *argument = s;

		s->record.generation = s->process.generation;
		loop(s->depth + 1, some_frames, &argument, 0);
		s->last_top = s->values[REG_SP];
	}
	walk_v8(ctx, s, ring);
	return s->outcome;
}

// keep_leaf gives the sampled address to a walk that found no frame.
INLINE void keep_leaf(struct state *s)
{
	if (!s->record.user && s->first_pc)
		append_user(s, s->first_pc);
}

// cgroup_id returns what PERF_SAMPLE_CGROUP would.
INLINE u64 cgroup_id(struct task_struct *task)
{
	if (!ENUM_EXISTS(enum cgroup_subsys_id, perf_event_cgrp_id))
		return 0;
	void *slot = (void *)task->cgroups + FIELD_OFFSET(struct css_set, subsys);
	slot += 8 * ENUM_VALUE(enum cgroup_subsys_id, perf_event_cgrp_id);
	return (*(struct cgroup_subsys_state **)slot)->cgroup->kn->id;
}

// append_bytes adds a part of the state to the record, up to the end of a word.
INLINE void append_bytes(struct state *s, const void *from, u64 size, u64 limit)
{
	u64 at = s->words;

	OPAQUE(at);
	OPAQUE(size);
	if (size > limit || at > MAX_RECORD_WORDS - limit / 8)
		return;
	probe_read_kernel(&s->record.addresses[at], size, from);
	s->words += (size + 7) / 8;
}

// end_record puts any runtime frames after the addresses, and sets s->words.
VERIFIED_ALONE int end_record(struct state *s)
{
	if (!s)
		return 0;
	s->words = s->record.kernel + s->record.user;
	if (!s->record.runtime_frames)
		return 0;
	append_bytes(s, staged_frame(s, 0), 16 * s->record.runtime_frames, 16 * MAX_RUNTIME_DEPTH);
	append_bytes(s, s->stack_pointers, 4 * s->record.user, 4 * MAX_USER_DEPTH);
	return 0;
}

// emit writes an ended record to a ring. If that is full, the kernel counts the loss.
INLINE void emit(void *ctx, struct state *s, struct task_struct *task, u32 ring)
{
	u64 size = __builtin_offsetof(struct record, addresses) - sizeof(s->record.unsent) + 8 * (u64)s->words;

	s->record.cgroup = cgroup_id(task);
	s->record.uid = task->real_cred->uid.val;
	OPAQUE(size);
	if (size > sizeof(s->record) - sizeof(s->record.unsent))
		return;
	if (s->record.precedes_copy)
		output_extra(ctx, ring, &s->record.generation, size);
	else
		perf_event_output(ctx, &outputs, ring, &s->record.generation, size);
}
