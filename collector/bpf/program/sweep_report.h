// SPDX-License-Identifier: MIT OR GPL-2.0
//
// What a sweep keeps with a thread, and what it reports of one besides its stack.

enum { REPORT_MARK = 0xffffff00, SWEEP_MARK = 0xffffff01 };
enum { REPORT_ENDED = 1, REPORT_PROVISIONAL = 2 };

// bpf.reportHeader. A struct record may follow, from generation on.
struct report {
	u32 mark, flags;
	u64 time, id, started;
	u32 pid, tid, uid, unused;
	u64 cgroup, ran, queued, sleeps, switches, since, sign;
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
		if (r->sign == RUNNABLE && since && now > since) {
			r->queued += now - since; // the kernel adds that when the thread gets its CPU
			r->since = since - sweep.clock_offset;
		}
		if (is_blocked(r->sign)) // when it last got a CPU, and for how long
			r->since = t->sched_info.last_arrival - sweep.clock_offset + r->ran - t->se.prev_sum_exec_runtime;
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
