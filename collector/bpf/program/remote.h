// SPDX-License-Identifier: MIT OR GPL-2.0
//
// Lets the walk read the memory of a task that is not the current one. It goes
// before state.h, and replaces the helpers that assume the current task.
//
// bpf_copy_from_user_task needs the task's pointer, which the verifier does not
// let into a function that it checks alone. So the walk reads from copies of
// pages. A read that finds none fails, and asks for its pages; the entry copies
// them, and begins the walk again.

enum { REMOTE_PAGE = 4096, REMOTE_PAGES = 256, LONGEST_RUN = 16, RUN_SLOTS = 1024 };

// A run is the whole pages that one read touches.
struct run {
	u64 key;    // their address, plus their number
	u32 serial; // a run of another serial is a free slot
	u16 page;   // where the copy begins
	u16 readable;
};

struct remote {
	u32 serial, pages, asked, copied, uid;
	u16 queue[REMOTE_PAGES]; // the slots of the runs, as they were asked for
	struct run runs[RUN_SLOTS];
	u8 bytes[(REMOTE_PAGES + LONGEST_RUN) * REMOTE_PAGE];
};

struct {
	int (*type)[MAP_ARRAY];
	int (*max_entries)[1];
	int (*key_size)[sizeof(u32)];
	int (*value_size)[sizeof(struct remote)];
} remotes SECTION(".maps");

struct {
	int (*type)[MAP_RINGBUF];
	int (*max_entries)[1];
} reports SECTION(".maps");

INLINE struct remote *the_remote(void)
{
	u32 zero = 0;

	return map_lookup_elem(&remotes, &zero);
}

INLINE void forget_pages(struct remote *r)
{
	r->serial++;
	r->pages = r->asked = r->copied = 0;
}

// find_copy returns the kernel address of the copy of some user memory. Without
// one it returns 0, from which reading fails and leaves zeros.
VERIFIED_ALONE u64 find_copy(u64 address, u32 size)
{
	struct remote *r = the_remote();
	u64 in_page = address % REMOTE_PAGE, pages = (in_page + (size ? size - 1 : 0)) / REMOTE_PAGE + 1;
	u64 key = address - in_page + pages;

	if (!r || address < REMOTE_PAGE || address >> 56 || pages > LONGEST_RUN)
		return 0;
#pragma nounroll
	for (u32 probe = 0; probe < 8; probe++) {
		u32 slot = ((key * 0x9e3779b97f4a7c15 >> 40) + probe) % RUN_SLOTS;
		struct run *run = &r->runs[slot];

		if (run->serial == r->serial && run->key == key)
			return run->readable ? sweep.copies_at + run->page * REMOTE_PAGE + in_page : 0;
		if (run->serial == r->serial)
			continue;
		if (r->pages + pages <= REMOTE_PAGES) {
			*run = (struct run){key, r->serial, r->pages, false};
			r->queue[r->asked++ % REMOTE_PAGES] = slot;
			r->pages += pages;
		}
		break;
	}
	return 0;
}

struct copying {
	struct task_struct *task;
	struct remote *remote;
};

static long copy_next_run(u32 index, struct copying *c)
{
	struct remote *r = c->remote;

	if (r->copied >= r->asked)
		return true;
	struct run *run = &r->runs[r->queue[r->copied++ % REMOTE_PAGES] % RUN_SLOTS];
	u64 pages = run->key % REMOTE_PAGE, page = run->page;

	OPAQUE(pages);
	OPAQUE(page);
	if (pages <= LONGEST_RUN && page < REMOTE_PAGES)
		run->readable = !copy_from_user_task(&r->bytes[page * REMOTE_PAGE], pages * REMOTE_PAGE,
						     run->key - pages, c->task, 0);
	return false;
}

// copy_pages copies what has been asked for.
INLINE void copy_pages(struct remote *r, struct task_struct *task)
{
	struct copying c = {task, r};

	loop(REMOTE_PAGES, copy_next_run, &c, 0);
}

INLINE u32 remote_uid(void)
{
	struct remote *r = the_remote();

	return r ? r->uid : 0;
}

#define probe_read_user(dst, size, address) probe_read_kernel(dst, size, (void *)find_copy(address, size))
#define get_current_uid_gid() remote_uid()
#define perf_event_output(ctx, map, index, data, size) ringbuf_output(&reports, data, size, RB_NO_WAKEUP)
