// SPDX-License-Identifier: MIT OR GPL-2.0
//
// The entries. Each finds a task's registers, has walk.h walk its stack, and
// emits the addresses.

#include "kernel.h"
#include "shared.h"
#include "state.h"
#include "lookup.h"
#include "step.h"
#include "runtime.h"
#include "python.h"
#include "v8.h"
#include "jit.h"
#include "walk.h"
#include "copy.h"

char licence[] SECTION("license") = "Dual MIT/GPL";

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

INLINE void take_kernel_frames(struct state *s, struct bpf_perf_event_data *ctx)
{
	long size = get_stack(ctx, s->record.addresses, 8 * MAX_KERNEL_DEPTH, 0);

	if (size < 8) {
		s->record.addresses[0] = ctx->regs[PT_PC];
		size = 8;
	}
	s->record.kernel = (u64)size / 8;
}

// take_sampled_registers is cheaper than take_task_registers, for a sample in user mode.
INLINE int take_sampled_registers(struct state *s, const volatile struct bpf_perf_event_data *ctx)
{
#pragma unroll
	for (int i = 0; i < PT_WORDS; i++)
		s->saved[i] = ctx->regs[i];
	return GO_ON;
}

// What the kernel does with the ordinary sample, which has the registers and a stack copy.
enum { SUPPRESS, EMIT };

// on_sample runs on every sample. Where the walk lacks a mapping, a table or a
// register, it lets the kernel emit the ordinary sample for the daemon to walk;
// or, if the stack is too deep for that, emits the rest of the stack itself.
SECTION("perf_event") int on_sample(struct bpf_perf_event_data *ctx)
{
	struct task_struct *task = get_current_task_btf();
	u32 ring = ring_number(ctx);
	struct state *s = element(&states, ring / events);
	int outcome;

	if (!s)
		return EMIT;
	begin_record(s);
	if (IN_USER_MODE(ctx->regs[PT_MODE])) {
		outcome = take_sampled_registers(s, ctx);
	} else {
		take_kernel_frames(s, ctx);
		outcome = has_user_context(task) ? take_task_registers(s, task, ctx->regs[PT_SP]) : WHOLE;
	}
	if (outcome == GO_ON)
		outcome = walk_user(ctx, s, task, ring);
	bool deep = outcome == HAND_OVER && !s->narrow &&
		    (has_left_copy(s) || is_deep(s, task->mm->start_stack, task->thread.THREAD_POINTER));
	if (deep)
		wake_daemon(s);

	if (deep && take_copies(ring, REST_COPIES)) {
		end_record(s);
		s->record.cut = append_rest(s) ? s->skipped : CUT_COPY;
	} else if (outcome == HAND_OVER && (always_copy || (!deep && take_copies(ring, 1)))) {
		keep_chain(s, ring);
		s->record.kernel = s->record.user = 0;
		s->record.precedes_copy = true;
		end_record(s);
		emit(ctx, s, task, ring);
		return EMIT;
	} else {
		keep_leaf(s);
		end_record(s);
		s->record.cut = outcome == HAND_OVER ? CUT_BUDGET : outcome;
	}
	s->record.period = ctx->sample_period;
	emit(ctx, s, task, ring);
	if (!always_copy)
		return SUPPRESS;
	keep_chain(s, ring);
	return EMIT;
}

// on_request walks the stack of the thread that runs it with BPF_PROG_TEST_RUN.
// Its arguments are a ring of the current CPU, and where the kernel's stack
// pointer is taken to be, from task_pt_regs. Only tests load it.
SECTION("raw_tp") int on_request(struct bpf_raw_tracepoint_args *ctx)
{
	struct task_struct *task = get_current_task_btf();
	u32 ring = ctx->args[0];
	struct state *s = element(&states, ring / events);

	if (!s)
		return 0;
	begin_record(s);
	int outcome = take_task_registers(s, task, task_regs_address(s, task) + ctx->args[1]);
	if (outcome == GO_ON)
		outcome = walk_user(ctx, s, task, ring);
	keep_leaf(s);
	end_record(s);
	s->record.cut = outcome == HAND_OVER ? CUT_NO_MAPPING : outcome;
	s->record.period = 1;
	emit(ctx, s, task, ring);
	return 0;
}
