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

// take_copy reports whether the ring's budget allows one more stack copy.
INLINE bool take_copy(u32 number)
{
	volatile struct ring *ring = element(&rings, number);

	if (!ring || ring->issued - ring->drained >= copies_per_ring)
		return false;
	ring->issued++;
	return true;
}
