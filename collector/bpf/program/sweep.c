// SPDX-License-Identifier: MIT OR GPL-2.0
//
// The entries that record waiting. A sweep visits every user thread, and reports
// those that have changed: the scheduler's totals for each, and where it waits.
// docs/internals/waiting.md describes the method.

#include "kernel.h"
#include "scheduler.h"

const volatile u32 own_pid;
const volatile u32 target_pid; // 0 for the whole machine
const volatile bool at_exec;   // the target is followed from its exec on

// What the daemon sets before a sweep and reads after it: bpf.SweepSettings and SweepFigures.
struct {
	u32 walk_share;   // of 1<<16: how many of the threads that have run are walked
	u32 tick_percent; // stretches the timer's pauses
	u64 allowance;    // nanoseconds for the walks of the others, which are new or have stayed put
	u64 walking, needed; // nanoseconds spent on the two kinds of walk
	u32 reports, walks, copies;
	u32 unsettled; // threads whose stacks may be had, or be better, in a moment
	u32 novel, padding; // threads that are new, or blocked under a sign that is new to them
	// The rest is the program's own.
	u64 begun, clock_offset, copies_at;
	u32 copied_tgid, copied;
	u32 wants_timer, unused;
} sweep;
u64 exits_lost;
u64 target_started; // with at_exec, no older thread is followed

// The sweep calls the walk from deeper down, and Linux 6.1 allows eight frames.
#define INLINE_IN_SWEEP INLINE
// Such a function's variables take no room while the walk runs, which needs nearly all
// of the 512 bytes that a program's stack may have.
#define APART static __attribute__((noinline))

#include "remote.h"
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
#include "watch.h"
#include "sweep_report.h"
#include "sweep_stack.h"

char licence[] SECTION("license") = "Dual MIT/GPL";

enum { MAX_TRIES = 10 };
const u64 REPEAT_EVERY = 60000000000, FIRST_RETRY = 10000000;

INLINE u64 sign_bit(u64 sign)
{
	return 1ull << (sign * 0x9e3779b97f4a7c15 >> 58);
}

// plan_next notes when a thread that stays as it is must be reported again.
VERIFIED_ALONE int plan_next(struct thread *thread, struct report *r, u32 walked, u32 has_stack)
{
	if (!thread || !r)
		return false;
	thread->tries += walked && thread->tries < MAX_TRIES;
	if (has_stack)
		thread->walked_signs |= sign_bit(r->sign);
	if (has_stack && !(r->flags & REPORT_PROVISIONAL))
		thread->settled = true;
	if (!is_blocked(r->sign))
		thread->due = 0;
	else if (thread->settled || thread->tries >= MAX_TRIES)
		thread->due = r->time + REPEAT_EVERY;
	else
		thread->due = r->time + (walked ? FIRST_RETRY << thread->tries : 0);
	return true;
}

INLINE void consider_watching(struct thread *thread, struct report *r, struct task_struct *task)
{
	bool differs = is_blocked(r->sign) && thread->last_blocked && thread->last_blocked != r->sign;

	if (is_blocked(r->sign))
		thread->last_blocked = r->sign;
	if ((differs || r->seen.counts[1]) && r->switches - thread->switches >= 2)
		thread->watch = watch(thread->watch - 1, as_number(task), as_number(task_pt_regs(task)), r->time) + 1;
}

APART void begin_sweep(void)
{
	struct task_struct___sweep *self = SCHED(get_current_task_btf());
	struct remote *remote = the_remote();

	sweep.begun = ktime_get_ns();
	sweep.copied_tgid = 0;
	if (remote)
		sweep.copies_at = as_number(remote->bytes);
	// The scheduler has a clock of its own, by which this thread has only just got its CPU.
	if (FIELD_EXISTS(self->sched_info.run_delay))
		sweep.clock_offset = self->sched_info.last_arrival - sweep.begun;
}

APART void end_sweep(void)
{
	u64 end[3] = {SWEEP_MARK, ktime_get_ns(), sweep.begun};

	ringbuf_output(&reports, end, sizeof(end), RB_NO_WAKEUP);
	if (sweep.wants_timer)
		start_timer();
	sweep.begun = sweep.wants_timer = 0;
}

// admit returns what is kept with a thread that has not been seen, if it is to be followed.
INLINE struct thread *admit(struct task_struct *task)
{
	if (at_exec)
		return 0;
	struct thread *thread = task_storage_get(&threads, task, 0, STORAGE_CREATE);
	u32 pid = pid_of(task);

	if (thread)
		thread->ignored = !pid || pid == own_pid || (target_pid && pid != target_pid);
	return thread;
}

// is_due returns what is kept with a thread if it must be reported. Most threads end here.
APART struct thread *is_due(struct task_struct *task)
{
	if (task->flags & (PF_KTHREAD | PF_EXITING) || task->start_time < target_started)
		return 0;
	struct thread *thread = task_storage_get(&threads, task, 0, 0) ?: admit(task);
	if (!thread || thread->ignored)
		return 0;
	visit.state = SCHED(task)->__state;
	bool still = switches(task) == thread->switches && visit.state == thread->state;
	if (still && sweep.begun < thread->due) {
		if (thread->watch && !take_counts(thread->watch - 1, as_number(task), 0))
			thread->watch = 0;
		return 0;
	}
	visit.optional = !still && thread->switches;
	bool only_for_stack = still && !thread->settled && visit.state;
	if (!has_room(1) || (only_for_stack && !may_walk(task))) {
		sweep.unsettled++;
		return 0;
	}
	if (!still)
		thread->tries = thread->settled = 0;
	return thread;
}

// begin_report reports whether the thread's user stack is to be walked.
APART int begin_report(struct task_struct *task, struct thread *thread)
{
	struct output *out = element(&output, 0);

	if (!out)
		return false;
	describe(&out->report, task, thread);
	consider_watching(thread, &out->report, task);
	bool is_new = !(thread->walked_signs & sign_bit(out->report.sign));
	sweep.novel += !thread->switches || (visit.optional && is_new && is_blocked(out->report.sign));
	bool drawn = !visit.optional || is_new || (u16)get_prandom_u32() < sweep.walk_share;
	visit.wanted = out->report.sign != RUNNING && !thread->settled && drawn;
	visit.walked = visit.wanted && may_walk(task);
	return visit.walked && begin_stack(out, task);
}

APART void end_report(struct task_struct *task, struct thread *thread)
{
	struct output *out = element(&output, 0);

	if (!out)
		return;
	struct report *r = &out->report;
	u64 size = visit.walked ? end_stack(out, task) : 0;

	if (visit.optional && visit.walked)
		sweep.walking += ktime_get_ns() - r->time;
	else if (visit.walked)
		sweep.needed += ktime_get_ns() - r->time;
	plan_next(thread, r, visit.walked, size != 0);
	if (visit.wanted && !visit.optional && is_blocked(r->sign) && !thread->settled && thread->tries <= MAX_TRIES / 2)
		sweep.unsettled++;
	thread->switches = r->switches;
	thread->state = visit.state;
	sweep.reports++;
	size += __builtin_offsetof(struct output, bytes);
	OPAQUE(size);
	if (size > sizeof(*out) || ringbuf_output(&reports, out, size, RB_NO_WAKEUP))
		thread->due = thread->settled = 0;
}

SECTION("iter.s/task") int on_sweep(struct bpf_iter__task *ctx)
{
	struct task_struct *task = ctx->task;

	if (!sweep.begun)
		begin_sweep();
	if (!task) {
		end_sweep();
		return 0;
	}
	struct thread *thread = is_due(task);
	if (!thread)
		return 0;
	if (begin_report(task, thread)) {
		struct task_struct *argument = task;

		loop(MAX_PASSES, each_pass, &argument, 0);
	}
	end_report(task, thread);
	return 0;
}

// report_current reports the running thread's totals.
INLINE void report_current(struct task_struct *task, struct thread *thread, u32 flags)
{
	struct report r;

	describe(&r, task, thread);
	r.flags = flags;
	if (r.pid && r.pid != own_pid && ringbuf_output(&reports, &r, sizeof(r), RB_NO_WAKEUP))
		exits_lost++;
}

// on_exit gives a thread's last totals, even if no sweep has seen it.
SECTION("tp_btf/sched_process_exit") int on_exit(void *ctx)
{
	struct task_struct *task = get_current_task_btf();
	struct thread *thread = task_storage_get(&threads, task, 0, 0), unseen = {};

	if (task->flags & PF_KTHREAD || (thread ? thread->ignored : target_pid))
		return 0;
	if (thread)
		unseen = *thread;
	report_current(task, &unseen, REPORT_ENDED);
	return 0;
}

// on_fork follows what a followed thread starts. It is not loaded for the whole machine.
SECTION("tp_btf/sched_process_fork") int on_fork(struct task_struct **args)
{
	struct thread *parent = task_storage_get(&threads, args[0], 0, 0);

	if (parent && !parent->ignored)
		task_storage_get(&threads, args[1], 0, STORAGE_CREATE);
	return 0;
}

// on_exec begins to follow the target. It is loaded only with at_exec.
SECTION("tp_btf/sched_process_exec") int on_exec(void *ctx)
{
	struct task_struct *task = get_current_task_btf();

	if (pid_of(task) != target_pid || task_storage_get(&threads, task, 0, 0))
		return 0;
	struct thread *thread = task_storage_get(&threads, task, 0, STORAGE_CREATE);
	target_started = task->start_time;
	if (thread)
		report_current(task, thread, 0);
	return 0;
}
