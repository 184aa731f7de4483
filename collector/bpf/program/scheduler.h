// SPDX-License-Identifier: MIT OR GPL-2.0
//
// What the kernel knows of a thread's waiting, and the part of its interface that
// only the sweep uses.

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)
struct cfs_rq {
	int throttle_count;
};
struct sched_entity {
	u64 sum_exec_runtime, prev_sum_exec_runtime;
	struct cfs_rq *cfs_rq;
};
struct sched_info {
	u64 run_delay, last_arrival, last_queued;
};
struct rw_semaphore {
	struct {
		long long counter;
	} count;
};
struct mm_struct___sweep {
	struct rw_semaphore mmap_lock;
};
struct cred___sweep {
	struct {
		u32 val;
	} uid;
};
struct task_struct___sweep {
	unsigned int __state;
	int on_cpu, pid;
	unsigned int in_iowait : 1;
	u64 nvcsw, nivcsw;
	struct sched_entity se;
	struct sched_info sched_info;
	struct cred___sweep *real_cred;
};
#pragma clang attribute pop

#define SCHED(task) ((struct task_struct___sweep *)(task))
#define FIELD_EXISTS(field) __builtin_preserve_field_info(field, 2)

struct bpf_iter__task {
	void *meta;
	struct task_struct *task;
};

struct bpf_timer {
	u64 opaque[2];
};

enum { MAP_TASK_STORAGE = 29, MAP_NO_PREALLOC = 1, STORAGE_CREATE = 1 };
enum { RB_NO_WAKEUP = 1, RB_AVAIL_DATA = 0, RB_RING_SIZE = 1, CLOCK_MONOTONIC = 1 };
enum { PF_EXITING = 4, RWSEM_WRITER_OR_WAITERS = 3 };
enum {
	TASK_UNINTERRUPTIBLE = 2,
	TASK_STOPPED_OR_TRACED = 4 | 8,
	TASK_WAKING_OR_NEW = 0x200 | 0x800,
	TASK_NOLOAD = 0x400,
	TASK_FROZEN = 0x8000,
};
// The word of pt_regs whose low half is the system call's number, or negative.
enum { PT_SYSCALL = ARM ? 35 : 15 };

static u32 (*const get_prandom_u32)(void) = (void *)7;
static u64 (*const ringbuf_query)(void *map, u64 what) = (void *)134;
static long (*const get_task_stack)(struct task_struct *task, void *dst, u32 size, u64 flags) = (void *)141;
static void *(*const task_storage_get)(void *map, struct task_struct *task, void *value, u64 flags) = (void *)156;
static long (*const timer_init)(struct bpf_timer *timer, void *map, u64 clock) = (void *)169;
static long (*const timer_set_callback)(struct bpf_timer *timer, void *callback) = (void *)170;
static long (*const timer_start)(struct bpf_timer *timer, u64 nanoseconds, u64 flags) = (void *)171;
static long (*const copy_from_user_task)(void *dst, u32 size, u64 address, struct task_struct *task,
					 u64 flags) = (void *)191;

// sample.WaitState
enum wait_state { RUNNING, RUNNABLE, THROTTLED, INTERRUPTIBLE, UNINTERRUPTIBLE, STOPPED };

// A sign is what can be told of a wait without its stack: record.WaitSign. From the
// lowest byte up it holds the state, in_iowait, two bytes of the system call's
// number plus one, and the low half of that call's address.
INLINE bool is_blocked(u64 sign)
{
	return (u8)sign >= INTERRUPTIBLE;
}

INLINE bool is_on_cpu(struct task_struct___sweep *t)
{
	u8 low_byte; // the field's width varies

	probe_read_kernel(&low_byte, sizeof(low_byte), &t->on_cpu);
	return low_byte;
}

// read_sign takes the addresses of a task and its pt_regs. It does no harm if they have been freed.
VERIFIED_ALONE u64 read_sign(u64 task, u64 regs)
{
	struct task_struct___sweep *t = (void *)task;
	u64 bits = 0, pc_and_mode[2];
	u32 state;
	s32 call;

	probe_read_kernel(&state, sizeof(state), &t->__state);
	if (is_on_cpu(t))
		return RUNNING;
	if (!state || state & TASK_WAKING_OR_NEW)
		return RUNNABLE;
	if (state & (TASK_STOPPED_OR_TRACED | TASK_FROZEN))
		return STOPPED;
	u64 sign = (state & (TASK_UNINTERRUPTIBLE | TASK_NOLOAD)) == TASK_UNINTERRUPTIBLE ? UNINTERRUPTIBLE : INTERRUPTIBLE;

	probe_read_kernel(&bits, __builtin_preserve_field_info(t->in_iowait, 1),
			  (void *)task + __builtin_preserve_field_info(t->in_iowait, 0));
	sign |= bits << __builtin_preserve_field_info(t->in_iowait, 4) >> 63 << 8;
	probe_read_kernel(&call, sizeof(call), (u64 *)regs + PT_SYSCALL);
	probe_read_kernel(pc_and_mode, sizeof(pc_and_mode), (u64 *)regs + PT_PC);
	if (call < 0 || call >= 0xffff)
		return sign;
	if (IS_NARROW(pc_and_mode[1]))
		call = 0xfffe; // its calls have other numbers
	return sign | (u64)(call + 1) << 16 | pc_and_mode[0] << 32;
}

// is_throttled reports whether a runnable task's cgroup has used up its quota.
INLINE bool is_throttled(struct task_struct *task)
{
	struct task_struct___sweep *t = SCHED(task);

	return FIELD_EXISTS(t->se.cfs_rq) && FIELD_EXISTS(((struct cfs_rq *)0)->throttle_count) &&
	       t->se.cfs_rq->throttle_count;
}

INLINE u64 switches(struct task_struct *task)
{
	return SCHED(task)->nvcsw + SCHED(task)->nivcsw;
}

// memory_is_locked reports whether reading the task's memory would have to wait.
INLINE bool memory_is_locked(struct task_struct *task)
{
	struct mm_struct___sweep *mm = (void *)task->mm;

	return FIELD_EXISTS(mm->mmap_lock.count) && mm->mmap_lock.count.counter & RWSEM_WRITER_OR_WAITERS;
}
