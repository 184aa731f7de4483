// SPDX-License-Identifier: MIT OR GPL-2.0
//
// From a frame to its caller. These steps are those of walker in package unwind,
// which explains them, on live memory in place of a copy.

enum { MAX_FRAME = 16 << 20, ALL_KNOWN = ~0u };

INLINE bool read_window(struct state *s, u64 size, u64 limit)
{
	OPAQUE(size);
	if (size > limit)
		size = limit;
	s->window_size = probe_read_user(s->window, size, s->window_start) ? 0 : size;
	return s->window_size != 0;
}

// fill_window reads the stack around an address in one go, which costs little
// more than reading one word. A fault costs much more, so it stays within the
// page, unless the last walk has shown where this stack ends.
VERIFIED_ALONE int fill_window(struct state *s, u64 address)
{
	enum { BEHIND = 64 }; // registers are saved just below the return address
	u64 in_page = address % PAGE;
	u64 behind = in_page < BEHIND ? in_page : BEHIND;
	u64 ahead = in_page > PAGE - 8 ? 8 : PAGE - in_page;

	if (!s)
		return false;
	s->window_start = address - behind;
	u64 to_top = s->last_top - address;
	if (to_top >= 8 && to_top <= WINDOW && read_window(s, behind + to_top, WINDOW))
		return true;
	return read_window(s, behind + ahead, WINDOW / 2);
}

INLINE u64 window_word(struct state *s, u64 at)
{
	OPAQUE(at);
	u64 *word = (u64 *)&s->window[at % WINDOW];
	OPAQUE(word); // or the compiler, unsure of its alignment, loads it byte by byte
	return *word;
}

INLINE bool load(struct state *s, u64 address, u64 *value)
{
	u64 at = address - s->window_start;

	if (at >= WINDOW || at + 8 > s->window_size) {
		if (!fill_window(s, address))
			return false;
		at = address - s->window_start;
	}
	*value = window_word(s, at);
	return true;
}

INLINE bool has(struct state *s, u32 reg)
{
	return s->known >> (reg % 32) & 1;
}

// restore loads a register that the frame saved, unless it lies below floor.
INLINE void restore(struct state *s, u32 reg, u64 address, u64 floor)
{
	if (address < floor)
		return;
	if (load(s, address, &s->values[reg]))
		s->known |= 1u << reg;
	else
		s->known &= ~(1u << reg);
}

// take_saved moves s->saved to s->values; order[i] is the word that holds register i.
INLINE void take_saved(struct state *s, const u8 order[16], u32 pc)
{
#pragma unroll
	for (int i = 0; i < (ARM ? 32 : 16); i++)
		s->values[i] = s->saved[ARM ? i : order[i]];
	s->pc = s->saved[pc];
	s->exact = true;
	s->known = ALL_KNOWN;
}

INLINE int step_signal(struct state *s)
{
	const u8 sigcontext[16] = {13, 12, 14, 11, 9, 8, 10, 15, 0, 1, 2, 3, 4, 5, 6, 7};

	if (probe_read_user(s->saved, 8 * (PT_PC + 1), s->values[REG_SP] + (ARM ? 312 : 40)))
		return CUT_BAD_STACK;
	take_saved(s, sigcontext, PT_PC);
	return GO_ON;
}

INLINE int step_frame_pointer(struct state *s)
{
	u64 fp = s->values[REG_FP], ra;

	if (!has(s, REG_FP) || fp % 8 || fp - s->values[REG_SP] > MAX_FRAME)
		return CUT_FRAME_POINTERS;
	if (!load(s, fp, &s->values[REG_FP]) || !load(s, fp + 8, &ra))
		return CUT_FRAME_POINTERS;
	s->values[REG_SP] = fp + 16;
	s->known = 1u << REG_FP | (ARM ? 0 : 1u << REG_SP);
	s->pc = ra & address_mask;
	s->exact = false;
	return s->pc ? GO_ON : CUT_FRAME_POINTERS;
}

INLINE int step_narrow(struct state *s)
{
	enum { FP = ARM ? 11 : REG_FP, RA_AT = ARM ? 8 : 4 };
	u64 record = s->values[FP] - (ARM ? 12 : 0), next, ra;

	if (record % 4 || record - s->values[REG_SP] > MAX_FRAME)
		return CUT_FRAME_POINTERS;
	if (!load(s, record, &next) || !load(s, record + RA_AT - 4, &ra))
		return CUT_FRAME_POINTERS;
	s->values[FP] = (u32)next;
	s->values[REG_SP] = record + RA_AT + 4;
	s->pc = ra >> 32;
	s->exact = false;
	return s->pc ? GO_ON : CUT_FRAME_POINTERS;
}

INLINE bool goroutine_sp(struct state *s, u64 *sp)
{
	u64 g, below, top;

	if (!load(s, s->values[REG_SP] + (ARM ? 8 : 0), &below) || !load(s, s->values[REG_SP] + (ARM ? 0 : 8), &g))
		return false;
	*sp = below;
	if (!g)
		return true;
	if (probe_read_user(&top, sizeof(top), g + 8))
		return false;
	*sp = top - below;
	return true;
}

// unusual_frame_address finds the CFA for all but a plain rule with a known
// base, and leaves it in s->saved[0]. It returns GO_ON, or how the walk ends.
VERIFIED_ALONE int unusual_frame_address(struct state *s, const struct rule *r)
{
	if (!s || !r)
		return CUT_NO_RULE;
	u64 fp = s->values[REG_FP], word;

	s->saved[0] = fp - r->fp;
	if (r->kind == GO_CGO_CALL && !s->exact) {
		if (!goroutine_sp(s, &word))
			return CUT_BAD_STACK;
		s->saved[0] = word + r->cfa;
		return GO_ON;
	} else if (r->kind == GO_CGO_CALL || r->kind == GO_CALLBACK) {
		if (has(s, REG_FP) && load(s, fp, &word))
			return GO_ON;
		if (r->kind == GO_CGO_CALL)
			return CUT_BAD_STACK;
	} else if (has(s, r->base)) {
	} else if (r->base == REG_SP) {
		if (has(s, REG_FP) && r->fp && r->fp != LOST_FP && s->saved[0] - s->values[REG_SP] <= MAX_FRAME)
			return GO_ON;
	} else {
		return r->flags & SWITCHES_STACK ? CUT_BAD_STACK : CUT_NO_RULE;
	}
	s->saved[0] = s->values[r->base % 32] + r->cfa;
	if (r->kind == LOADED_CFA) {
		if (!load(s, s->saved[0], &word))
			return CUT_BAD_STACK;
		s->saved[0] = word + 8 * r->bx;
	}
	return GO_ON;
}

INLINE int step_offsets(struct state *s, const struct rule *r)
{
	u64 sp = s->values[REG_SP], cfa, ra;
	u8 flags = r->flags;

	if (r->kind == OFFSETS && has(s, r->base)) {
		cfa = s->values[r->base % 32] + r->cfa;
	} else {
		int outcome = unusual_frame_address(s, r);
		if (outcome != GO_ON)
			return outcome;
		cfa = s->saved[0];
	}
	if (!(flags & SWITCHES_STACK) && cfa < sp + !s->exact)
		return CUT_BAD_STACK;

	if (!(flags & RA_IN_REGISTER)) {
		if (!load(s, cfa + r->ra, &ra))
			return CUT_BAD_STACK;
	} else if (has(s, r->ra)) {
		ra = s->values[(u32)r->ra % 32];
	} else {
		return CUT_NO_RULE;
	}

	if (!(ra & address_mask))
		return has(s, REG_SP) ? WHOLE : CUT_FRAME_POINTERS;

	u64 floor = ARM || flags & SWITCHES_STACK ? 0 : sp;
	s->known &= 1u << REG_FP | (ARM ? 0 : 1u << REG_BX);
	if (r->fp == LOST_FP)
		s->known &= ~(1u << REG_FP);
	else if (r->fp || flags & FP_AT_FP)
		restore(s, REG_FP, flags & FP_AT_FP ? s->values[REG_FP] : cfa + r->fp, floor);
	if (ARM) {
		if (flags & INTERRUPTED && r->bx)
			restore(s, REG_BX, cfa + 8 * r->bx, floor);
	} else if (r->bx == LOST_BX || r->kind == LOADED_CFA) {
		s->known &= ~(1u << REG_BX);
	} else if (r->bx) {
		restore(s, REG_BX, cfa + 8 * r->bx, floor);
	}
	s->values[REG_SP] = cfa;
	s->known |= 1u << REG_SP;
	s->pc = ra & address_mask;
	s->exact = flags & INTERRUPTED;
	return GO_ON;
}

// step moves to the caller. It returns GO_ON, or how the walk ends.
INLINE int step(struct state *s, const struct rule *r)
{
	if (s->narrow)
		return step_narrow(s);
	switch (r->kind) {
	case NO_RULE:
		return CUT_NO_RULE;
	case OUTERMOST:
		return WHOLE;
	case SIGNAL_RETURN:
		return step_signal(s);
	case FRAME_POINTER:
		return step_frame_pointer(s);
	}
	if (r->flags & CHILD_IF_ZERO && s->exact && s->values[REG_AX] == 0)
		return WHOLE;
	return step_offsets(s, r);
}
