// SPDX-License-Identifier: MIT OR GPL-2.0
//
// What goes with a sample that is handed over to the daemon as a stack copy.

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
VERIFIED_ALONE int keep_chain(struct state *s, u32 number)
{
	struct ring *ring = element(&rings, number);
	if (!s || !ring || !s->first_pc || s->narrow)
		return false;
	struct chain_walk walk = {s, element(&chains, number * CHAINS + ring->chained % CHAINS)};
	if (!walk.chain)
		return false;

	walk.chain->sp = s->first_sp;
	walk.chain->addresses[0] = s->first_pc;
	walk.chain->count = 1;
	s->values[REG_FP] = s->first_fp;
	s->chain_is_long = false;
	loop(CHAIN_DEPTH, each_link, &walk, 0);
	if (!s->chain_is_long)
		return false;
	fence(s);
	ring->chained++;
	return true;
}

// take_copies reports whether the ring's budget allows so many more stack copies.
INLINE bool take_copies(u32 number, u32 count)
{
	volatile struct ring *ring = element(&rings, number);

	if (!ring || ring->issued - ring->drained + count > copies_per_ring)
		return false;
	ring->issued += count;
	return true;
}

// has_left_copy reports whether the walk has come further than a copy would lead,
// which is never through Java's frames.
INLINE bool has_left_copy(struct state *s)
{
	return s->values[REG_SP] - s->first_sp >= copy_size || s->java.end;
}

// append_frame puts a struct rest at the end of the record.
VERIFIED_ALONE int append_frame(struct state *s)
{
	if (!s)
		return false;
	u64 at = s->words;
	OPAQUE(at);
	if (at > MAX_RECORD_WORDS - sizeof(struct rest) / 8)
		return false;
	struct rest *rest = (void *)&s->record.addresses[at];

	rest->pc = s->pc;
	rest->known = s->known;
	rest->exact = s->exact;
#pragma unroll
	for (int i = 0; i < 32; i++)
		rest->values[i] = s->values[i];
	s->record.rest = sizeof(*rest) / 8;
	s->words += s->record.rest;
	return true;
}

// append_page appends the next part of the stack that follows a struct rest, up
// to the end of a page. It reports whether there may be more.
VERIFIED_ALONE int append_page(struct state *s)
{
	if (!s)
		return false;
	u64 size = 8 * (u64)s->record.rest - sizeof(struct rest), address = s->values[REG_SP] + size;
	u64 at = s->words, part = PAGE - address % PAGE;

	OPAQUE(at);
	OPAQUE(part);
	if (at > MAX_RECORD_WORDS - PAGE / 8 || part > PAGE || part % 8 || size + part > REST_COPIES * copy_size ||
	    !read_user(&s->record.addresses[at], part, address))
		return false;
	s->record.rest += part / 8;
	s->words += part / 8;
	return true;
}

// append_rest adds to an ended record what the daemon needs to finish the walk.
// That holds more than the kernel's copy, and begins where the walk stopped.
INLINE bool append_rest(struct state *s)
{
	if (!append_frame(s))
		return false;
	for (int i = 0; i < MAX_RECORD_PAGES && append_page(s); i++)
		;
	return true;
}

// is_deep guesses whether the stack goes on beyond a copy, from where it ends:
// at the process's first stack pointer, at the top of Go's goroutine, or at the
// thread pointer, which C libraries put above a thread's stack. Of any other
// stack, one can only try whether there is memory so far up.
VERIFIED_ALONE int is_deep(struct state *s, u64 start_stack, u64 thread_pointer)
{
	enum { MAX_STACK = 1 << 30, MAX_THREAD_STACK = 64 << 20 };
	struct {
		u64 lo, hi;
	} goroutine;
	u64 word;

	if (!s)
		return false;
	u64 sp = s->first_sp;
	if (!read_user(&word, sizeof(word), sp)) // as inside exec, where it is the old program's
		return false;
	if (start_stack + PAGE - sp < MAX_STACK)
		return start_stack + PAGE - sp > copy_size + PAGE;
	if (read_user(&goroutine, sizeof(goroutine), s->values[REG_G]) && goroutine.lo <= sp &&
	    goroutine.hi - sp < MAX_STACK)
		return goroutine.hi - sp > copy_size;
	// Without a C library's thread pointer, this is Go off its goroutine, as in the vDSO.
	if (!read_user(&word, sizeof(word), thread_pointer) || (!ARM && word != thread_pointer))
		return false;
	if (thread_pointer - sp < MAX_THREAD_STACK)
		return thread_pointer - sp > copy_size;
	return read_user(&word, sizeof(word), sp + copy_size);
}

// wake_daemon ends the daemon's sleep, since stacks are cut until it has
// published the process. That happens once for each publication, and only a few
// times in a process's life, as some stacks need what no publication brings.
VERIFIED_ALONE int wake_daemon(struct state *s)
{
	enum { MAX_WAKEUPS = 16 };

	if (!s)
		return false;
	struct incarnation key = s->incarnation;
	struct sighting *seen = map_lookup_elem(&sightings, &key);
	if (!seen || seen->wakeups >= MAX_WAKEUPS || (seen->wakeups && seen->woke_at_serial == s->process.serial))
		return false;
	seen->wakeups++;
	seen->woke_at_serial = s->process.serial;
	ringbuf_output(&wakeups, &key.tgid, sizeof(key.tgid), RB_FORCE_WAKEUP);
	return true;
}
