// SPDX-License-Identifier: MIT OR GPL-2.0
//
// What the walks of all runtimes use.

INLINE u64 mix(u64 hash, u64 word)
{
	hash = (hash ^ word) * 0x9e3779b97f4a7c15;
	return hash ^ hash >> 32;
}

INLINE u64 read_word(u64 address)
{
	u64 word;

	read_user(&word, sizeof(word), address); // a failure leaves 0
	return word;
}

// layout_number returns the number of the layout for the program that the task
// executed, or 0. That needs nothing of the process, so it serves its first sample.
INLINE u32 layout_number(struct state *s, volatile u64 programs[PROGRAM_BUCKETS][PROGRAM_WAYS])
{
	volatile u64 *slots = programs[s->program_inode % PROGRAM_BUCKETS];

	for (int way = 0; way < PROGRAM_WAYS; way++) {
		u64 slot = slots[way];
		if ((slot ^ s->program_inode << 8) < MAX_LAYOUTS)
			return slot % MAX_LAYOUTS;
	}
	return 0;
}

INLINE struct runtime_frame *staged_frame(struct state *s, u64 index)
{
	OPAQUE(index);
	return (struct runtime_frame *)&s->record.addresses[MAX_KERNEL_DEPTH + MAX_USER_DEPTH] + index % MAX_RUNTIME_DEPTH;
}

// What a loop that sends notes is given.
struct note_output {
	struct state *state;
	void *ctx;
	u32 ring;
};

// send_note reports whether it sent a note. A size of 0 stands for none.
INLINE bool send_note(struct note_output *o, void *note, u64 size, u64 limit)
{
	if (!size)
		return false;
	OPAQUE(size);
	return size <= limit && output_extra(o->ctx, o->ring, note, size);
}

#ifndef INLINE_IN_SWEEP
#define INLINE_IN_SWEEP VERIFIED_ALONE
#endif
