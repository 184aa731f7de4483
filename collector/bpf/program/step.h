// SPDX-License-Identifier: MIT OR GPL-2.0
//
// From a frame to its caller. These steps are those of walker in package unwind,
// which explains them, on live memory in place of a copy.

enum { MAX_FRAME = 16 << 20, ALL_KNOWN = ~0u };
// The registers that have a field in a rule. arm64's link register outlasts no step.
enum { WITH_FIELDS = 1u << REG_FP | (ARM ? 0 : 1u << REG_BX), OTHERS = ARM ? (1u << REG_FP) - 1 : 0xffff };

INLINE bool read_window(struct state *s, u64 size, u64 limit)
{
	OPAQUE(size);
	if (size > limit)
		size = limit;
	s->window_size = read_user(s->window, size, s->window_start) ? size : 0;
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

	if (!read_user(s->saved, 8 * (PT_PC + 1), s->values[REG_SP] + (ARM ? 312 : 40)))
		return CUT_BAD_STACK;
	take_saved(s, sigcontext, PT_PC);
	return GO_ON;
}

VERIFIED_ALONE int lacks_frame_record(struct state *s, u64 ra)
{
	OPAQUE(ra); // or callers for x86-64 pass anything, which the verifier refuses
	if (!s)
		return false;
	if (ARM) {
		u64 lr = s->values[REG_BX] & address_mask;
		if (!has(s, REG_BX) || lr == ra)
			return false;
		u32 kind = kind_at(s, lr);
		return kind != UNMAPPED && kind != kind_at(s, s->pc);
	}
	u64 slot = s->values[REG_SP], fp = s->values[REG_FP], word;
	if (slot % 16 == 0) {
		if (!load(s, slot, &word) || word != fp)
			return false;
		slot += 8;
	}
	return slot < fp && load(s, slot, &word) && kind_at(s, word) != UNMAPPED;
}

INLINE int step_frame_pointer(struct state *s)
{
	u64 fp = s->values[REG_FP], next, ra;

	if (!has(s, REG_FP) || fp % 8 || fp - s->values[REG_SP] > MAX_FRAME)
		return CUT_FRAME_POINTERS;
	if (!load(s, fp, &next) || !load(s, fp + 8, &ra))
		return CUT_FRAME_POINTERS;
	if (s->exact && !s->skipped && lacks_frame_record(s, ra & address_mask))
		s->skipped = CUT_FRAME_POINTERS;
	s->unsure = true;
	s->values[REG_FP] = next;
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
	if (!read_user(&top, sizeof(top), g + 8))
		return false;
	*sp = top - below;
	return true;
}

// step_morestack moves from runtime.morestack to the function whose stack is
// growing. The Go walker cannot: the goroutine's context is not on this stack.
VERIFIED_ALONE int step_morestack(struct state *s, u32 m_curg, u32 g_sched_lr)
{
	enum { G_M = 48 };
	struct {
		u64 m, sched_sp, sched_pc, sched_g;
	} saved;
	u64 m, g;

	OPAQUE(g_sched_lr); // as in lacks_frame_record
	if (!s || s->exact)
		return CUT_SWITCHING;
	if (s->in_scheduler)
		return WHOLE;
	if (!m_curg || (ARM && !g_sched_lr))
		return CUT_NO_RULE;
	// Go code keeps the register that leads to the thread; if other code has
	// changed it, the pointers back do not match.
	if (!read_user(&m, sizeof(m), s->values[REG_G] + G_M) || !read_user(&g, sizeof(g), m + m_curg) ||
	    !read_user(&saved, sizeof(saved), g + G_M) || saved.m != m || saved.sched_g != g)
		return CUT_SWITCHING;
	if (ARM && !read_user(&s->values[REG_BX], 8, g + g_sched_lr))
		return CUT_SWITCHING;
	s->values[REG_SP] = saved.sched_sp;
	s->known = 1u << REG_SP | (ARM ? 1u << REG_BX : 0);
	s->pc = saved.sched_pc;
	s->exact = true; // the function has no frame yet
	return GO_ON;
}

// follows_call checks a return address. It returns GO_ON, or how the walk ends.
VERIFIED_ALONE int follows_call(u64 ra)
{
	u64 code;

	if (!read_user(&code, sizeof(code), ra - sizeof(code)))
		return HAND_OVER;
	if (ARM) { // bl, or blr and its signed forms
		u32 last = code >> 32;
		return last >> 26 == 0x25 || (last & 0xfefff000) == 0xd63f0000 ? GO_ON : CUT_NO_RULE;
	}
	if ((u8)(code >> 24) == 0xe8)
		return GO_ON;
#pragma nounroll
	for (u32 length = 2; length <= 7; length++) { // ff /2
		u64 bytes = code >> (64 - 8 * length);
		u32 mod = bytes >> 14 & 3, rm = bytes >> 8 & 7, sib = mod != 3 && rm == 4;
		u32 base = sib ? bytes >> 16 & 7 : rm;
		u32 displacement = mod == 1 ? 1 : mod == 2 || (mod == 0 && base == 5) ? 4 : 0;

		if ((bytes & 0x38ff) == 0x10ff && length == 2 + sib + displacement)
			return GO_ON;
	}
	return CUT_NO_RULE;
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
		if (r->kind == GO_CGO_CALL || s->exact)
			return CUT_BAD_STACK;
		s->skipped = CUT_BAD_STACK;
	} else if (has(s, r->base)) {
	} else if (r->base == REG_SP) {
		if (has(s, REG_FP) && r->fp && r->fp != LOST_FP && s->saved[0] - s->values[REG_SP] <= MAX_FRAME)
			return GO_ON;
	} else {
		return r->flags & SWITCHES_STACK ? CUT_BAD_STACK : HAND_OVER;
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
		return HAND_OVER;
	}

	if (flags & CHECKED)
		s->unchecked = true;
	if (!(ra & address_mask) && flags & CHECKED && r->kind != NO_RETURN)
		return CUT_NO_RULE;
	if (!(ra & address_mask))
		return s->unsure || cfa % 16 ? CUT_BAD_STACK : WHOLE;

	u64 floor = ARM || flags & SWITCHES_STACK || r->kind == RED_ZONE ? 0 : sp;
	s->known &= flags & KEEPS_OTHERS ? WITH_FIELDS | OTHERS : WITH_FIELDS;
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

// step moves to the caller. It returns GO_ON, or how the walk ends. Where the Go
// walker would read rule.Rest, that is HAND_OVER.
INLINE int step(struct state *s, const struct rule *r)
{
	if (s->narrow)
		return step_narrow(s);
	switch (r->kind) {
	case NO_RULE:
		return CUT_NO_RULE;
	case OUTERMOST:
	case PLANTED:
		return WHOLE;
	case SWITCHING:
		return CUT_SWITCHING;
	case EXPRESSIONS:
	case LANDING:
		return HAND_OVER;
	case GO_MCALL:
		return s->exact ? CUT_SWITCHING : WHOLE;
	case GO_MORESTACK:
		return step_morestack(s, r->cfa, r->ra);
	case GO_SCHEDULER:
		s->in_scheduler = true;
		break;
	case SIGNAL_RETURN:
		return step_signal(s);
	case FRAME_POINTER:
		return step_frame_pointer(s);
	}
	if (r->flags & CHILD_IF_ZERO && s->exact && s->values[REG_AX] == 0)
		return WHOLE;
	return step_offsets(s, r);
}
