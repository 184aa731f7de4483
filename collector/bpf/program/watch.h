// SPDX-License-Identifier: MIT OR GPL-2.0
//
// Sweeps are too few to share out the time of a thread that waits now for one thing
// and now for another. Such threads are watched: a timer counts their signs, without
// stacks and without waking the daemon. It runs only while there are any.

enum { WATCHES = 48, SIGNS = 6 };
const u64 WATCH_FOR = 10000000000;
// The mean pause of the timer, which grows with its work.
const u64 TICK = 4000000, TICK_PER_WATCH = 200000;

struct sign_counts {
	u64 signs[SIGNS];
	u32 counts[SIGNS];
};

struct watch {
	u64 task, regs; // addresses
	struct sign_counts seen;
};

struct watches {
	struct bpf_timer timer;
	u32 ticking, watched;
	u64 until[WATCHES];
	struct watch all[WATCHES];
};

struct {
	int (*type)[MAP_ARRAY];
	int (*max_entries)[1];
	u32 *key;
	struct watches *value;
} watches SECTION(".maps");

VERIFIED_ALONE int count_sign(struct watch *w)
{
	if (!w)
		return false;
	u64 sign = read_sign(w->task, w->regs);
	if (!is_blocked(sign))
		return false;
	for (int i = 0; i < SIGNS; i++) {
		if (w->seen.signs[i] == sign || !w->seen.counts[i]) {
			w->seen.signs[i] = sign;
			w->seen.counts[i]++;
			return true;
		}
	}
	return false;
}

VERIFIED_ALONE int look_at(u32 slot, u64 now)
{
	struct watches *all = element(&watches, 0);

	if (!all || slot >= WATCHES || all->until[slot] <= now)
		return false;
	all->watched++;
	return count_sign(&all->all[slot]);
}

static int tick(void *map, u32 *key, struct watches *all)
{
	u64 now = ktime_get_ns();

	all->watched = 0;
#pragma nounroll
	for (u32 slot = 0; slot < WATCHES; slot++)
		look_at(slot, now);
	all->ticking = all->watched;
	u64 mean = (TICK + TICK_PER_WATCH * all->watched) * sweep.tick_percent / 100;
	if (all->watched)
		timer_start(&all->timer, mean / 2 + (mean * (u16)get_prandom_u32() >> 16), 0);
	return 0;
}

// start_timer follows a sweep that wants a thread watched.
INLINE void start_timer(void)
{
	struct watches *all = element(&watches, 0);

	if (!all || all->ticking)
		return;
	timer_init(&all->timer, &watches, CLOCK_MONOTONIC); // fails harmlessly after the first time
	timer_set_callback(&all->timer, tick);
	all->ticking = true;
	if (timer_start(&all->timer, TICK / 2, 0))
		all->ticking = false;
}

// take_counts moves what the timer has counted of a task to seen, which may be null.
VERIFIED_ALONE int take_counts(u32 slot, u64 task, struct sign_counts *seen)
{
	struct watches *all = element(&watches, 0);

	if (!all || slot >= WATCHES || all->all[slot].task != task)
		return false;
	if (seen)
		*seen = all->all[slot].seen;
	all->all[slot].seen = (struct sign_counts){};
	return true;
}

// watch has a task watched for a while, in the slot that it had if that is still its
// own. It returns the slot, or WATCHES if all are in use.
VERIFIED_ALONE u32 watch(u32 slot, u64 task, u64 regs, u64 now)
{
	struct watches *all = element(&watches, 0);

	if (!all)
		return WATCHES;
	if (slot >= WATCHES || all->all[slot].task != task) {
#pragma nounroll
		for (slot = 0; slot < WATCHES && all->until[slot] > now; slot++)
			OPAQUE(slot);
	}
	OPAQUE(slot);
	if (slot >= WATCHES)
		return WATCHES;
	all->all[slot] = (struct watch){task, regs};
	all->until[slot] = now + WATCH_FOR;
	sweep.wants_timer = true;
	return slot;
}
