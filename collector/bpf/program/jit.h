// SPDX-License-Identifier: MIT OR GPL-2.0
//
// Code from an unknown JIT compiler is unwound by frame pointers. If a function has
// not set the frame pointer, that step skips callers. See jit.go in package unwind.

enum { FRAME_SEARCH = 2048 };

// frame_boundary says whether four bytes of code set the frame pointer, or restore it.
// It returns JIT_FRAMED, JIT_UNPROVEN or 0.
INLINE int frame_boundary(u32 code)
{
	if (ARM) {
		if ((code & 0xffc003ff) == 0x910003fd) // add x29, sp, #n
			return JIT_FRAMED;
		return (code & 0xfe407fff) == 0xa8407bfd || code == 0xd65f03c0 ? JIT_UNPROVEN : 0; // ldp x29, x30; ret
	}
	if (code == 0xe5894855 || code == 0xec8b4855 || code == 0x246c8d48) // push and mov; lea rbp, [rsp+n]
		return JIT_FRAMED;
	return code >> 16 == 0xc35d || code >> 16 == 0xc3c9 ? JIT_UNPROVEN : 0; // pop rbp or leave; ret
}

struct code_search {
	struct state *state;
	u64 end;
	u32 found;
};

static long each_instruction(u32 index, struct code_search *search)
{
	u64 at = search->end - 4 - index * (ARM ? 4 : 1);

	CLAMP(at, PROLOGUE_SEARCH);
	u8 *code = &search->state->jit_code[at];
	search->found = frame_boundary(code[0] | code[1] << 8 | code[2] << 16 | (u32)code[3] << 24);
	if (search->found)
		return true;
	return false;
}

// find_prologue returns JIT_FRAMED if the code before pc sets the frame pointer and does
// not restore it, JIT_UNCHECKED if it cannot be read, and otherwise JIT_UNPROVEN.
VERIFIED_ALONE int find_prologue(struct state *s)
{
	struct mapping *m = s ? mapping_at(s, s->pc - !s->exact) : 0;

	if (!m)
		return JIT_UNCHECKED;
	u64 size = s->pc - m->start;
	CLAMP(size, PROLOGUE_SEARCH);
	if (!read_user(s->jit_code, size, s->pc - size))
		return JIT_UNCHECKED;
	struct code_search search = {s, size, 0};
	if (size >= 4)
		loop(ARM ? size / 4 : size - 3, each_instruction, &search, 0);
	return search.found ?: JIT_UNPROVEN;
}

// is_return_slot reports whether a word of the stack looks like a return address.
VERIFIED_ALONE int is_return_slot(struct state *s, u64 slot)
{
	u64 word;

	if (!s || !load(s, slot, &word))
		return false;
	word &= address_mask;
	return word > PAGE && kind_at(s, word - 1) != UNMAPPED && follows_call(word) != CUT_NO_RULE;
}

static long each_slot(u32 index, struct code_search *search)
{
	search->found = is_return_slot(search->state, search->end + 8 * (u64)index);
	if (search->found)
		return true;
	return false;
}

// holds_return_address reports whether there may be one between the stack pointer and the frame pointer.
VERIFIED_ALONE int holds_return_address(struct state *s)
{
	if (!s)
		return false;
	u64 size = s->values[REG_FP] - s->values[REG_SP];
	struct code_search search = {s, s->values[REG_SP], size > FRAME_SEARCH};

	if (!search.found)
		loop(size / 8, each_slot, &search, 0);
	return search.found;
}

// may_skip_callers is asked before a step by frame pointer, with the cached rule. A frame
// may hold old return addresses, so they count only if the function's code leaves a doubt.
INLINE bool may_skip_callers(struct state *s, struct rule *r)
{
	if (r->kind != FRAME_POINTER || !r->cfa || s->skipped || s->v8.presence == V8_PRESENT || !has(s, REG_FP))
		return false;
	if (r->cfa == JIT_UNCHECKED)
		r->cfa = find_prologue(s);
	return r->cfa != JIT_FRAMED && holds_return_address(s);
}
