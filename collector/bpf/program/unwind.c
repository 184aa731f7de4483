// SPDX-License-Identifier: MIT OR GPL-2.0
//
// Runs on every sample. It walks the thread's stack and emits the addresses; or,
// where it lacks a mapping or a table, lets the kernel emit the ordinary sample,
// whose registers and stack copy the daemon walks.

#include "kernel.h"
#include "shared.h"
#include "state.h"
#include "lookup.h"
#include "step.h"

char licence[] SECTION("license") = "Dual MIT/GPL";

// What the kernel does with the ordinary sample.
enum { SUPPRESS, EMIT };

INLINE void append_user(struct state *s, u64 pc)
{
	u64 at = s->record.kernel + s->record.user;

	OPAQUE(at);
	if (at < MAX_KERNEL_DEPTH + MAX_USER_DEPTH) {
		s->record.addresses[at] = pc;
		s->record.user++;
	}
}

// visit_frame records one frame and moves to its caller.
INLINE int visit_frame(struct state *s)
{
	u64 pc = s->pc - !s->exact;
	struct cached_rule *cached = cache_slot(s, pc);

	if (!holds(s, cached, pc) && !cache_rule(s, pc))
		return HAND_OVER;
	if (s->record.user == depth)
		return CUT_DEPTH;
	if (cached->rule.flags & IN_UNTABLED)
		s->doubt = CUT_NO_TABLE;
	append_user(s, cached->rule.kind == SIGNAL_RETURN ? s->pc : pc);
	int outcome = step(s, &cached->rule);
	return outcome != GO_ON && s->doubt ? s->doubt : outcome;
}

// visit_plain_frames does what visit_frame would, for as long as the rules are
// cached and plain and their slots are in the window. That is most of any stack.
// Keeping the walk in registers makes it several times faster.
INLINE void visit_plain_frames(struct state *s)
{
	enum { FRAMES = 32 };
	u64 pc = s->pc - 1, sp = s->values[REG_SP];
	u64 *next = &s->record.addresses[0];
	u64 count = s->record.kernel + s->record.user;
	u32 n;

	OPAQUE(count);
	if (s->narrow || s->exact || !has(s, REG_SP) || !has(s, REG_FP) || s->record.user + FRAMES > depth ||
	    count > MAX_KERNEL_DEPTH + MAX_USER_DEPTH - FRAMES)
		return;
	next += count;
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
		pc = ra - 1;
		sp = cfa;
	}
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

// save_user_registers fills s->saved, or reports that the thread has none.
INLINE bool save_user_registers(struct state *s)
{
	return !probe_read_kernel(s->saved, sizeof(s->saved), task_pt_regs(get_current_task_btf())) && s->saved[PT_PC];
}

// save_sampled_registers is the cheaper way for a sample in user mode.
INLINE void save_sampled_registers(struct state *s, const volatile struct bpf_perf_event_data *ctx)
{
#pragma unroll
	for (int i = 0; i < PT_WORDS; i++)
		s->saved[i] = ctx->regs[i];
}

// begin_walk starts from the registers in s->saved.
INLINE void begin_walk(struct state *s)
{
	const u8 pt_regs[16] = {10, 12, 11, 5, 13, 14, 4, 19, 9, 8, 7, 6, 3, 2, 1, 0};

	take_saved(s, pt_regs, PT_PC);
	s->narrow = IS_NARROW(s->saved[PT_MODE]);
	if (ARM && s->narrow)
		s->values[REG_SP] = s->values[13];
	s->doubt = WHOLE;
	s->window_size = 0;
}

// walk_user appends the user frames. It returns the cut, or HAND_OVER.
INLINE int walk_user(struct state *s, struct task_struct *task, struct bpf_perf_event_data *ctx)
{
	// Kernel threads, threads inside exit, and io_uring's workers have no user context.
	if (task->flags & PF_KTHREAD || !task->mm)
		return WHOLE;
	if (IN_USER_MODE(ctx->regs[PT_MODE]))
		save_sampled_registers(s, ctx);
	else if (!save_user_registers(s))
		return WHOLE;
	begin_walk(s);
	s->outcome = find_process(s);
	if (s->outcome == GO_ON) {
		struct state *argument = s;

		s->record.generation = s->process.generation;
		loop(depth + 1, some_frames, &argument, 0);
		s->last_top = s->values[REG_SP];
	}
	if (!s->record.user)
		append_user(s, s->pc);
	return s->outcome;
}

struct chain_walk {
	struct state *state;
	struct chain *chain;
};

static long each_link(u32 index, struct chain_walk *walk)
{
	struct state *s = walk->state;
	u64 fp = s->values[REG_FP], ra;

	if (!fp || fp % 8 || !load(s, fp + 8, &ra) || !load(s, fp, &s->values[REG_FP]))
		return true;
	u64 count = walk->chain->count;
	OPAQUE(count);
	if (count >= CHAIN_DEPTH)
		return true;
	walk->chain->addresses[count] = ra;
	walk->chain->count = count + 1;
	s->chain_is_long |= fp - walk->chain->sp >= PAGE;
	return false;
}

// keep_chain leaves the daemon the thread's frame-pointer chain if that may
// lead out of the copy, as it does while a Go program is on its system stack.
// Asking the kernel for the chain would cost time in every sample.
VERIFIED_ALONE int keep_chain(struct state *s, u32 ring)
{
	u64 *chained = element(&counters, FIRST_RING + ring * RING_WORDS + CHAINED);
	if (!s || !chained || !save_user_registers(s))
		return false;
	begin_walk(s);
	if (s->narrow)
		return false;
	struct chain_walk walk = {s, element(&chains, ring * CHAINS + *chained % CHAINS)};
	if (!walk.chain)
		return false;

	walk.chain->sp = s->values[REG_SP];
	walk.chain->addresses[0] = s->pc;
	walk.chain->count = 1;
	s->chain_is_long = false;
	loop(CHAIN_DEPTH, each_link, &walk, 0);
	if (!s->chain_is_long)
		return false;
	fence(s);
	*chained += 1;
	return true;
}

// take_copy reports whether the ring's budget allows one more stack copy.
INLINE bool take_copy(u32 ring)
{
	volatile u64 *issued = element(&counters, FIRST_RING + ring * RING_WORDS + ISSUED);
	volatile u64 *drained = element(&counters, FIRST_RING + ring * RING_WORDS + DRAINED);

	if (!issued || !drained || *issued - *drained >= copies_per_ring)
		return false;
	*issued += 1;
	return true;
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

// ring_number returns the number that the event was attached with. The copy
// that a child task inherits has the program but not the number.
INLINE u32 ring_number(struct bpf_perf_event_data *ctx)
{
	u64 cookie = get_attach_cookie(ctx);

	if (!cookie) {
		struct perf_event *event;

		probe_read_kernel(&event, sizeof(event), &((struct bpf_perf_event_data_kern *)ctx)->event);
		probe_read_kernel(&event, sizeof(event), &event->parent);
		probe_read_kernel(&cookie, sizeof(cookie), &event->bpf_cookie);
	}
	return cookie - 1;
}

SECTION("perf_event") int on_sample(struct bpf_perf_event_data *ctx)
{
	struct task_struct *task = get_current_task_btf();
	struct state *s = element(&states, get_smp_processor_id());
	u32 ring = ring_number(ctx);

	if (!s)
		return EMIT;
	struct record *record = &s->record;
	record->generation = record->kernel = record->user = 0;
	if (!IN_USER_MODE(ctx->regs[PT_MODE])) {
		long size = get_stack(ctx, record->addresses, 8 * MAX_KERNEL_DEPTH, 0);
		if (size < 8) {
			record->addresses[0] = ctx->regs[PT_PC];
			size = 8;
		}
		record->kernel = (u64)size / 8;
	}

	record->cut = walk_user(s, task, ctx);
	if (record->cut == HAND_OVER) {
		if (always_copy || take_copy(ring)) {
			keep_chain(s, ring);
			return EMIT;
		}
		record->cut = CUT_BUDGET;
	}
	record->period = ctx->sample_period;
	record->cgroup = cgroup_id(task);

	u64 count = record->kernel + record->user;
	OPAQUE(count);
	if (count > MAX_KERNEL_DEPTH + MAX_USER_DEPTH)
		return EMIT;
	// If the ring is full, the kernel counts the loss.
	perf_event_output(ctx, &outputs, ring, &record->generation,
			  __builtin_offsetof(struct record, addresses) - sizeof(record->unsent) + 8 * count);
	if (!always_copy)
		return SUPPRESS;
	keep_chain(s, ring);
	return EMIT;
}
