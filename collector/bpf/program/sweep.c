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

char licence[] SECTION("license") = "Dual MIT/GPL";

// Such a function's variables take no room while the walk runs, which needs nearly all
// of the 512 bytes that a program's stack may have.
#define APART static __attribute__((noinline))

enum { REPORT_MARK = 0xffffff00, SWEEP_MARK = 0xffffff01 };
enum { REPORT_ENDED = 1, REPORT_PROVISIONAL = 2 };
enum { REST_PAGES = 8, MAX_PASSES = 128, MAX_TRIES = 10, MAX_COPIES = 32 };
const u64 REPEAT_EVERY = 60000000000, FIRST_RETRY = 10000000;

// bpf.reportHeader. A struct record may follow, from generation on.
struct report {
	u32 mark, flags;
	u64 time, id, started;
	u32 pid, tid, uid, unused;
	u64 cgroup, ran, queued, sleeps, switches, blocked, sign;
	struct sign_counts seen;
};

struct output {
	struct report report;
	u32 padding; // aligns the record's addresses
	u8 bytes[sizeof(struct record)];
};
MAP(output, MAP_ARRAY, 0, u32, struct output);

// What is kept with each thread.
struct thread {
	u64 switches; // at its last report
	u64 due;      // when it is to be reported again, if it stays blocked
	u32 state;    // task_struct.__state then
	u8 watch;     // its slot plus one
	u8 tries;     // to walk the present wait's stack
	bool settled; // no further try is needed
	bool ignored;
	u64 id, last_blocked;
	u64 walked_signs; // a sign_bit for each sign that has had a stack
};

struct {
	int (*type)[MAP_TASK_STORAGE];
	int (*map_flags)[MAP_NO_PREALLOC];
	int *key;
	struct thread *value;
} threads SECTION(".maps");

VERIFIED_ALONE u32 visible_number(u64 pid)
{
	return visible_pid(pid);
}

// as_number hides a pointer's type from the verifier.
INLINE u64 as_number(void *pointer)
{
	u64 number;

	probe_read_kernel(&number, sizeof(number), &pointer);
	return number;
}

INLINE u32 pid_of(struct task_struct *task)
{
	return visible_number(as_number(task->group_leader->thread_pid));
}

// describe fills in all of a report that needs no stack.
INLINE void describe(struct report *r, struct task_struct *task, struct thread *thread)
{
	struct task_struct___sweep *t = SCHED(task);

	*r = (struct report){.mark = REPORT_MARK, .time = ktime_get_ns(), .started = task->start_time};
	r->switches = switches(task);
	r->sleeps = t->nvcsw;
	r->ran = t->se.sum_exec_runtime;
	r->sign = read_sign(as_number(task), as_number(task_pt_regs(task)));
	if (FIELD_EXISTS(t->sched_info.run_delay)) {
		u64 since = t->sched_info.last_queued, now = r->time + sweep.clock_offset;

		r->queued = t->sched_info.run_delay;
		if (r->sign == RUNNABLE && since && now > since)
			r->queued += now - since; // the kernel adds that when the thread gets its CPU
		if (is_blocked(r->sign)) // when it last got a CPU, and for how long
			r->blocked = t->sched_info.last_arrival - sweep.clock_offset + r->ran - t->se.prev_sum_exec_runtime;
	}
	if (r->sign == RUNNABLE && is_throttled(task))
		r->sign = THROTTLED;
	r->pid = pid_of(task);
	r->tid = visible_number(as_number(task->thread_pid));
	r->cgroup = cgroup_id(task);
	r->uid = task->real_cred->uid.val;
	if (!thread->id)
		thread->id = r->started ^ (u64)t->pid << 42;
	r->id = thread->id;
	if (thread->watch)
		take_counts(thread->watch - 1, as_number(task), &r->seen);
}

// The thread that the sweep is at.
struct {
	u64 switches;
	u32 state;  // task_struct.__state
	u32 kernel; // frames
	bool optional, wanted, walked, has_run;
} visit;

// has_run follows each copy, which is worth nothing unless the thread kept still.
INLINE bool has_run(struct state *s, struct task_struct *task)
{
	fence(s);
	if (!is_on_cpu(SCHED(task)) && switches(task) == visit.switches)
		return false;
	visit.has_run = true;
	return true;
}

// fetch copies what the last pass lacked, and reports whether another should follow.
APART int fetch(struct state *s, struct task_struct *task)
{
	struct remote *remote = the_remote();

	if (!remote || remote->copied == remote->asked)
		return false;
	copy_pages(remote, task);
	probe_read_kernel(s->saved, sizeof(s->saved), task_pt_regs(task)); // a pass may change them
	return !has_run(s, task);
}

static long each_pass(u32 index, struct task_struct **task)
{
	struct state *s = element(&states, 0);

	if (!s)
		return true;
	begin_record(s);
	s->record.kernel = visit.kernel;
	s->last_top = 0; // so that each pass reads the same runs
	s->outcome = walk_user(0, s, *task, 0);
	u64 again = fetch(s, *task);
	OPAQUE(again);
	if (again)
		return false;
	return true;
}

// copy_stack_page is append_page without a pass for each page.
static long copy_stack_page(u32 index, struct task_struct **task)
{
	struct state *s = element(&states, 0);

	if (!s)
		return true;
	u64 address = s->values[REG_SP] + 8 * (u64)s->record.rest - sizeof(struct rest);
	u64 at = s->words, part = PAGE - address % PAGE;

	OPAQUE(at);
	OPAQUE(part);
	if (at > MAX_RECORD_WORDS - PAGE / 8 || part > PAGE || part % 8 ||
	    copy_from_user_task(&s->record.addresses[at], part, address, *task, 0))
		return true;
	s->record.rest += part / 8;
	s->words += part / 8;
	return false;
}

// has_room keeps some quarters of the ring for what matters more.
INLINE bool has_room(u32 quarters_kept)
{
	return ringbuf_query(&reports, RB_AVAIL_DATA) < ringbuf_query(&reports, RB_RING_SIZE) / 4 * (4 - quarters_kept);
}

// count_copy ends the walks of a process's threads for this sweep after a few copies:
// those will have it published. If it is already, copies may be all that helps.
INLINE void count_copy(struct state *s, struct task_struct *task)
{
	if (sweep.copied_tgid != task->tgid)
		sweep.copied = 0;
	sweep.copied_tgid = task->tgid;
	sweep.copied += s->process.serial ? 1 : MAX_COPIES / 16;
	sweep.copies++;
}

INLINE bool may_walk(struct task_struct *task)
{
	return has_room(2) && (visit.optional || sweep.needed < sweep.allowance) &&
	       (sweep.copied_tgid != task->tgid || sweep.copied < MAX_COPIES);
}

// begin_stack takes the kernel's frames, and reports whether the user's are to be walked.
INLINE bool begin_stack(struct output *out, struct task_struct *task)
{
	struct state *s = element(&states, 0);
	struct remote *remote = the_remote();

	if (!s || !remote)
		return false;
	sweep.walks++;
	visit.switches = out->report.switches;
	visit.has_run = false;
	begin_record(s);
	long kernel = get_task_stack(task, s->record.addresses, 8 * (MAX_KERNEL_DEPTH - 1), 0);
	s->record.kernel = visit.kernel = kernel > 0 ? (u64)kernel / 8 : 0;
	probe_read_kernel(s->saved, sizeof(s->saved), task_pt_regs(task));
	s->outcome = WHOLE;
	if (has_run(s, task) || !depth || !s->saved[PT_PC]) // io_uring's workers have none
		return false;
	if (memory_is_locked(task)) {
		out->report.flags |= REPORT_PROVISIONAL;
		append_user(s, s->saved[PT_PC]);
		s->outcome = CUT_BAD_STACK;
		return false;
	}
	forget_pages(remote);
	remote->uid = SCHED(task)->real_cred->uid.val;
	find_copy(s->saved[PT_SP], 1);
	return fetch(s, task) || !visit.has_run;
}

// end_stack appends the thread's stack to its report, if it was had, and returns its size.
INLINE u64 end_stack(struct output *out, struct task_struct *task)
{
	struct state *s = element(&states, 0);

	if (!s || visit.has_run)
		return 0;
	if (s->outcome == HAND_OVER)
		out->report.flags |= REPORT_PROVISIONAL;
	if (s->outcome != HAND_OVER || s->narrow) {
		keep_leaf(s);
		end_record(s);
		s->record.cut = s->outcome == HAND_OVER ? CUT_NO_MAPPING : s->outcome;
	} else {
		struct task_struct *argument = task;

		end_record(s);
		s->record.cut = append_frame(s) ? s->skipped : CUT_COPY;
		if (s->record.rest)
			loop(REST_PAGES, copy_stack_page, &argument, 0);
		count_copy(s, task);
		if (has_run(s, task))
			return 0;
	}
	u64 size = __builtin_offsetof(struct record, addresses) - sizeof(s->record.unsent) + 8 * (u64)s->words;

	OPAQUE(size);
	if (size > sizeof(s->record) - sizeof(s->record.unsent))
		return 0;
	probe_read_kernel(out->bytes, size, &s->record.generation);
	return size;
}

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
