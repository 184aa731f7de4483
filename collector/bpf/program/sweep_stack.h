// SPDX-License-Identifier: MIT OR GPL-2.0
//
// Takes the stack of a thread that is not running, and drops it if the thread runs meanwhile.

enum { REST_PAGES = 8, MAX_PASSES = 128, MAX_COPIES = 32 };

// The thread that the sweep is at.
struct {
	u64 switches;
	u32 state;  // task_struct.__state
	u32 kernel; // frames
	bool optional, wanted, walked, dropped;
} visit;

// has_run follows each copy, which is worth nothing unless the thread kept still.
INLINE bool has_run(struct state *s, struct task_struct *task)
{
	fence(s);
	if (!is_on_cpu(SCHED(task)) && switches(task) == visit.switches)
		return false;
	visit.dropped = true;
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
	visit.dropped = false;
	begin_record(s);
	long kernel = get_task_stack(task, s->record.addresses, 8 * (MAX_KERNEL_DEPTH - 1), 0);
	s->record.kernel = visit.kernel = kernel > 0 ? (u64)kernel / 8 : 0;
	probe_read_kernel(s->saved, sizeof(s->saved), task_pt_regs(task));
	s->outcome = WHOLE;
	if (has_run(s, task) || !depth || !s->saved[PT_PC]) // io_uring's workers have none
		return false;
	if (memory_is_locked(task)) {
		// Kernel frames show a wait for that very lock. Any other had better keep its last whole stack.
		visit.dropped = (u8)out->report.sign != UNINTERRUPTIBLE;
		out->report.flags |= REPORT_PROVISIONAL;
		append_user(s, s->saved[PT_PC]);
		s->outcome = CUT_BAD_STACK;
		return false;
	}
	forget_pages(remote);
	remote->uid = SCHED(task)->real_cred->uid.val;
	find_copy(s->saved[PT_SP], 1);
	return fetch(s, task) || !visit.dropped;
}

// end_stack appends the thread's stack to its report, if it was had, and returns its size.
INLINE u64 end_stack(struct output *out, struct task_struct *task)
{
	struct state *s = element(&states, 0);

	if (!s || visit.dropped)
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
