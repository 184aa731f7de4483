// SPDX-License-Identifier: MIT OR GPL-2.0
//
// The steps through a virtual thread's frames that are still on the heap. After it
// has yielded, HotSpot copies its frames back to the stack a few at a time, and the
// outermost of those returns to a stub. The rest lie in a list of StackChunk objects,
// as on a stack, except that an interpreted frame holds distances for its addresses.

// The frame of Continuation.enterSpecial: a ContinuationEntry, and the frame record.
enum { ENTER_SPECIAL_FRAME = 80 };

INLINE u64 read_oop(const struct jvm *vm, u64 field)
{
	u64 word = read_word(field);

	if (!vm->narrow_oops || !(u32)word)
		return vm->narrow_oops ? 0 : word;
	return vm->oop_base + ((u64)(u32)word << vm->oop_shift % 8);
}

// move_to is pop_frame for a caller that may lie anywhere. Calling that would
// exceed the eight levels of functions that Linux 6.1 allows.
INLINE int move_to(struct state *s, u64 sp)
{
	s->values[REG_SP] = sp;
	s->java.fp_slot = sp - 16;
	return return_to(s, read_word(sp - 8), sp, read_word(sp - 16));
}

// enter_chunk moves to the innermost frame of the first chunk of a list that has
// any, or else to the caller of the continuation.
VERIFIED_ALONE int enter_chunk(struct state *s, u64 chunk)
{
	enum { MAX_EMPTY = 4 };

	if (!s)
		return ASTRAY;
	struct java_walk *j = &s->java;
	const struct jvm *vm = &j->vm;
#pragma nounroll
	for (int i = 0; i < MAX_EMPTY && chunk; i++) {
		u64 sp = (u32)read_word(chunk + vm->chunk_sp), bottom = (u32)read_word(chunk + vm->chunk_bottom);
		if (sp > bottom || !sp)
			return ASTRAY;
		if (sp < bottom) {
			j->chunk = chunk;
			j->chunk_end = chunk + vm->chunk_stack + 8 * bottom;
			return move_to(s, chunk + vm->chunk_stack + 8 * sp);
		}
		chunk = read_oop(vm, chunk + vm->chunk_parent);
	}
	if (chunk || !j->chunk)
		return ASTRAY;
	j->chunk = 0;
	return append_java(s, JAVA_STUB, STUB_CONTINUATION) ? move_to(s, j->entry_end) : CUT_DEPTH;
}

INLINE int leave_chunk(struct state *s)
{
	return enter_chunk(s, read_oop(&s->java.vm, s->java.chunk + s->java.vm.chunk_parent));
}

// enter_continuation is for a method that returns to a stub. If that is the return
// barrier, a ContinuationEntry follows any arguments, and its second or third word
// points at the Continuation.
VERIFIED_ALONE int enter_continuation(struct state *s)
{
	enum { MAX_WORDS = 18 };

	if (!s)
		return ASTRAY;
	struct java_walk *j = &s->java;
	u64 sp = s->values[REG_SP];
#pragma nounroll
	for (u64 at = 8; at <= 8 * MAX_WORDS; at += 8) {
		u64 end = sp + ((at - 8) & ~15) + ENTER_SPECIAL_FRAME, continuation = stack_word(s, sp + at);
		if (!in_code_cache(j, stack_word(s, end - 8) & address_mask) || continuation % 8 || !continuation)
			continue;
		j->entry_end = end;
		if (enter_chunk(s, read_oop(&j->vm, continuation + j->vm.tail)) != GO_ON || !in_code_cache(j, s->pc)) {
			j->chunk = 0;
			continue;
		}
		// While the JVM is moving frames to the heap, they are in both places.
		if (s->pc == j->calling_native[0] || s->pc == j->calling_native[1])
			return CUT_SWITCHING;
		j->sure = s->record.user;
		return GO_ON;
	}
	return CUT_NO_RULE;
}
