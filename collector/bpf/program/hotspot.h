// SPDX-License-Identifier: MIT OR GPL-2.0
//
// The steps through HotSpot's code cache, which docs/internals/hotspot.md explains.
// Its frames are no addresses, as those are reused without notice. Each takes two
// words of the record, which say what ran in a way that the daemon can check.

// The top two bits of a frame's instruction; see package hotspot.
enum { JAVA_CALLER = 0u << 30, JAVA_INTERRUPTED = 1u << 30, JAVA_INTERPRETED = 2u << 30, JAVA_STUB = 3u << 30 };
// The stubs that are not known by the address of their name.
enum { STUB_INTERPRETER, STUB_CALL, STUB_CONTINUATION };
// Where an interpreted frame keeps things, in bytes below its frame pointer.
enum { SENDER_SP_AT = 8, METHOD_AT = 24 };
enum {
	ASTRAY = HAND_OVER + 1, // a step has met nonsense, so that those before it are in doubt
	TO_NATIVE,              // GO_ON, from a stub that the JVM itself calls
	CHUNK_ENDS,             // that was the last frame of a StackChunk
};

INLINE u64 header_field(struct java_walk *j, u64 offset)
{
	OPAQUE(offset);
	u64 *word = (u64 *)&j->header[offset % MAX_BLOB_HEADER];
	OPAQUE(word);
	return *word;
}

INLINE bool in_code_cache(struct java_walk *j, u64 address)
{
	return address - j->vm.start < j->vm.size;
}

INLINE bool in_interpreter(struct java_walk *j, u64 address)
{
	return address - j->vm.interpreter < j->vm.interpreter_size;
}

// stack_word returns 0 if it cannot be read.
VERIFIED_ALONE u64 stack_word(struct state *s, u64 address)
{
	u64 word;

	return s && load(s, address, &word) ? word : 0;
}

// append_java reports whether the depth limit allows one more frame.
VERIFIED_ALONE int append_java(struct state *s, u32 instruction, u64 id)
{
	if (!s || s->record.user >= s->depth || s->record.user + 2 > MAX_USER_DEPTH)
		return false;
	if (s->depth < MAX_USER_DEPTH)
		s->depth++;
	bool first = s->java.end != s->record.user || !s->record.user;
	append_user(s, (u64)ESCAPE << 40 | (u64)JAVA << 32 | instruction);
	append_user(s, id);
	s->java.end = s->record.user;
	if (first)
		s->java.sure = s->record.user;
	return true;
}

// return_to moves to a caller. The JVM's code keeps no other register.
INLINE int return_to(struct state *s, u64 pc, u64 sp, u64 fp)
{
	if (sp - s->values[REG_SP] > MAX_FRAME)
		return ASTRAY;
	s->pc = pc & address_mask;
	s->values[REG_SP] = sp;
	s->values[REG_FP] = fp;
	s->known = 1u << REG_SP | 1u << REG_FP;
	s->exact = false;
	s->unsure = true;
	return GO_ON;
}

// pop_frame leaves a frame that ends with the caller's frame pointer and the return address.
VERIFIED_ALONE int pop_frame(struct state *s, u64 end)
{
	u64 fp, ra;

	if (!s || !load(s, end - 16, &fp) || !load(s, end - 8, &ra))
		return ASTRAY;
	s->java.fp_slot = end - 16;
	return return_to(s, ra, end, fp);
}

// sender_sp takes an interpreted frame's word for its caller's stack pointer. On arm64
// the frame may lie within the unused stack of an interpreted caller, which needs none.
INLINE u64 sender_sp(struct state *s, u64 sp)
{
	return ARM && sp < s->values[REG_SP] ? s->values[REG_SP] : sp;
}

// span_at returns the span that holds an offset in the interpreter.
VERIFIED_ALONE u32 span_at(u32 table, u32 count, u64 offset)
{
	u32 first = sizeof(struct jvm) / 4;
	u64 key = (offset + 1) << SPAN_SHIFT;

	for (int i = 0; i < SEARCH_STEPS && count > 1; i++) {
		u32 half = count / 2;
		u64 below = (table_word(table, first + half) - key) >> 63;
		OPAQUE(below);
		first += half * below;
		count -= half;
	}
	return table_word(table, first);
}

// mix_symbol adds to a hash a Symbol's address, its random identity, its length
// and its last bytes. Those of the class data archive are never freed, and their
// pages may never have been touched.
VERIFIED_ALONE u64 mix_symbol(struct state *s, u64 hash, u64 symbol)
{
	if (!s)
		return 0;
	const struct jvm *vm = &s->java.vm;
	hash = mix(hash, symbol);
	if (symbol - vm->shared < vm->shared_size)
		return hash;
	u64 head = read_word(symbol) & vm->symbol_mask;
	u64 length = (u16)(head >> 8 * (vm->symbol_length % 8));
	u64 tail = length < 8 ? 0 : read_word(symbol + vm->symbol_body + length - 8);
	return mix(mix(hash, head), tail);
}

// identify_method fills in s->java's method, and reports whether there is one.
// Its stamp tells it from others that have had, or will have, its address.
VERIFIED_ALONE int identify_method(struct state *s, u64 method)
{
	if (!s)
		return false;
	struct java_walk *j = &s->java;
	const struct jvm *vm = &j->vm;
	if (method == j->method) // all that is on one stack is alive
		return method != 0;
	j->method = j->blob = 0;
	u64 constant = method % 8 || method >> 48 ? 0 : read_word(method + vm->const_method);
	if (!constant || !read_user(j->header, vm->const_method_size, constant))
		return false;
	j->method = method;
	j->bytecode = constant + vm->const_method_size;
	j->bytecode_size = (u16)header_field(j, vm->code_size);
	j->stamp = 0;
	if (method - vm->shared < vm->shared_size)
		return true;

	u64 pool = header_field(j, vm->constants), name = (u16)header_field(j, vm->name_index);
	u64 hash = mix(mix(constant, j->bytecode_size << 16 | name), (u32)header_field(j, vm->total_size));
	hash = mix_symbol(s, hash, read_word(pool + vm->pool_size + 8 * name));
	j->stamp = mix_symbol(s, hash, read_word(read_word(pool + vm->pool_holder) + vm->class_name));
	return true;
}

INLINE bool append_interpreted(struct state *s, u32 bci)
{
	struct java_walk *j = &s->java;

	return append_java(s, JAVA_INTERPRETED | (j->stamp & 0x3fff0000) | bci, j->method | j->stamp << 48);
}

// find_block returns the start of the code heap's block that holds pc, or 0.
VERIFIED_ALONE u64 find_block(struct state *s, u64 pc)
{
	enum { FREE = 0xff, MAX_HOPS = 64 };
	u64 start = 0, segmap = 0;

	if (!s)
		return 0;
	const struct jvm *vm = &s->java.vm;
	for (int i = 0; i < CODE_HEAPS; i++) {
		if (vm->heaps[i].start <= pc && vm->heaps[i].start > start) {
			start = vm->heaps[i].start;
			segmap = vm->heaps[i].segmap;
		}
	}
	u64 segment = (pc - start) >> vm->segment_shift % 16;
#pragma nounroll
	for (int hops = 0; hops < MAX_HOPS; hops++) {
		u8 back;
		if (!read_user(&back, sizeof(back), segmap + segment) || back == FREE)
			return 0;
		if (!back)
			return start + (segment << vm->segment_shift % 16);
		segment -= back;
	}
	return 0;
}

INLINE bool blob_holds(struct java_walk *j, u64 pc)
{
	return j->blob && pc - j->blob < (u32)header_field(j, j->vm.blob_size);
}

INLINE bool is_nmethod(struct java_walk *j)
{
	return (u16)header_field(j, j->vm.header_size) == j->vm.nmethod_size;
}

// read_blob reads a block's header and that of its blob, if that is in use and holds pc.
VERIFIED_ALONE int read_blob(struct state *s, u64 block, u64 pc)
{
	if (!s || !block)
		return false;
	struct java_walk *j = &s->java;
	j->blob = block + j->vm.block_size;
	if (!read_user(j->header, (j->vm.block_size + j->vm.nmethod_size) % MAX_BLOB_HEADER, block) ||
	    (u8)header_field(j, j->vm.used) != 1 || !blob_holds(j, pc))
		j->blob = 0;
	return j->blob != 0;
}

// find_blob leaves in s->java the blob that holds pc. The cached rule remembers
// which compiled method that was, which spares the search while it is still there.
INLINE bool find_blob(struct state *s, struct rule *memo, u64 pc)
{
	struct java_walk *j = &s->java;

	if (blob_holds(j, pc))
		return true;
	if (memo->ra && read_blob(s, j->vm.start + (u32)memo->cfa, pc) && is_nmethod(j) &&
	    (s32)header_field(j, j->vm.compile_id) == memo->ra)
		return true;
	u64 block = find_block(s, pc);
	if (!read_blob(s, block, pc))
		return false;
	memo->cfa = block - j->vm.start;
	memo->ra = is_nmethod(j) ? header_field(j, j->vm.compile_id) : 0;
	return true;
}

INLINE u64 frame_size(struct java_walk *j)
{
	s32 words = header_field(j, j->vm.frame_size);

	return words > 0 ? 8 * (u64)words : 0;
}

// A blob is told by the first eight bytes of its name.
#define BLOB_NAME(t) \
	((u64)t[0] | (u64)t[1] << 8 | (u64)t[2] << 16 | (u64)t[3] << 24 | (u64)t[4] << 32 | (u64)t[5] << 40 | \
	 (u64)t[6] << 48 | (u64)t[7] << 56)

INLINE u64 blob_name(struct java_walk *j)
{
	return read_word(header_field(j, j->vm.blob_name));
}

// is_frameless goes by a blob's name.
INLINE bool is_frameless(u64 name)
{
	return name == BLOB_NAME("vtable chunks") || name == BLOB_NAME("InlineCacheBuffer") ||
	       name == BLOB_NAME("native signature handlers");
}

#if defined(TARGET_amd64)
#include "hotspot_amd64.h"
#else
#include "hotspot_arm64.h"
#endif
#include "hotspot_chunks.h"

// step_unframed is for the interpreter before it has made a method's frame, and
// after it has removed it.
INLINE int step_unframed(struct state *s, u32 span)
{
	u32 kind = span >> 10 & 7;
	bool entering = s->exact && (kind == SPAN_ENTERING || kind == SPAN_PUSHED_FP);

	if (!(entering && identify_method(s, s->values[REG_METHOD]) ? append_interpreted(s, 0) :
								      append_java(s, JAVA_STUB, STUB_INTERPRETER)))
		return CUT_DEPTH;
	if (!s->exact || kind == SPAN_UNKNOWN)
		return CUT_NO_RULE;
	return leave_unframed(s, kind, span >> 5 & 31, span & 31);
}

VERIFIED_ALONE int step_interpreted(struct state *s, u32 span)
{
	if (!s)
		return ASTRAY;
	if ((span >> 10 & 7) != SPAN_FRAMED)
		return step_unframed(s, span);
	struct java_walk *j = &s->java;
	u64 fp = j->chunk ? j->fp_slot + 8 * s->values[REG_FP] : s->values[REG_FP], built = fp - s->values[REG_SP];
	if (!has(s, REG_FP) || fp % 8 || built > MAX_FRAME || (!s->exact && built < BCP_AT))
		return ASTRAY;
	if (ARM) // it sets the frame pointer last
		built = BCP_AT;
	u64 bcp = built < BCP_AT ? 0 : stack_word(s, fp - BCP_AT);
	if (!identify_method(s, built < METHOD_AT ? s->values[REG_METHOD] : stack_word(s, fp - METHOD_AT)))
		return ASTRAY;

	u64 bci = bcp - j->bytecode;
	if (built < BCP_AT || !j->bytecode_size) // a native method has no bytecode
		bci = 0;
	else if (s->exact && s->values[REG_BCP] - j->bytecode < j->bytecode_size)
		bci = s->values[REG_BCP] - j->bytecode;
	else if (bci >= j->bytecode_size)
		return ASTRAY;
	if (!append_interpreted(s, bci))
		return CUT_DEPTH;
	u64 sp = built < SENDER_SP_AT ? s->values[j->vm.sender_sp % 32] : stack_word(s, fp - SENDER_SP_AT);
	if (j->chunk && fp + 8 * stack_word(s, fp - LOCALS_AT) + 8 >= j->chunk_end)
		return CHUNK_ENDS;
	if (j->chunk)
		sp = fp + 8 * sp;
	j->fp_slot = fp;
	return return_to(s, stack_word(s, fp + 8), sender_sp(s, sp), stack_word(s, fp));
}

// step_compiled is told whether the method has made a kind of call around which it may push registers.
INLINE int step_compiled(struct state *s, bool may_push)
{
	struct java_walk *j = &s->java;
	const struct jvm *vm = &j->vm;

	// A frame that awaits deoptimisation returns to a handler, and keeps the true address.
	u32 handler = s->pc - (vm->relative_handlers ? j->blob : 0);
	if (!s->exact && (handler == (u32)header_field(j, vm->deopt) || handler == (u32)header_field(j, vm->deopt_mh))) {
		s->pc = stack_word(s, s->values[REG_SP] + (s32)header_field(j, vm->orig_pc));
		if (!blob_holds(j, s->pc))
			return ASTRAY;
	}
	u64 offset = s->pc - j->blob, id = (j->blob - vm->start) << 32 | (u32)header_field(j, vm->compile_id);
	if (!append_java(s, (s->exact ? JAVA_INTERRUPTED : JAVA_CALLER) | offset % (1 << 30), id))
		return CUT_DEPTH;
	// Its stubs run both with and without its frame.
	if (offset > (u32)header_field(j, vm->stubs) - s->exact)
		return CUT_NO_RULE;
	if (!j->chunk)
		return leave_compiled(s, may_push);
	u64 end = s->values[REG_SP] + frame_size(j); // on the heap, frames are whole and need not be aligned
	return end + 16 >= j->chunk_end ? CHUNK_ENDS : pop_frame(s, end);
}

// step_in_cache records the frame at s->pc, and moves to its caller.
INLINE int step_in_cache(struct state *s, struct rule *memo)
{
	struct java_walk *j = &s->java;
	u64 pc = s->pc - !s->exact;
	bool after_native = !j->end || j->end != s->record.user, called_java = !after_native && !j->after_stub;

	j->after_stub = false;
	if (in_interpreter(j, pc)) {
		if (!memo->ra)
			memo->cfa = span_at(memo->fp, j->vm.spans, pc - j->vm.interpreter);
		memo->ra = 1;
		return step_interpreted(s, memo->cfa);
	}
	if (!has(s, REG_SP) || !find_blob(s, memo, pc))
		return ASTRAY;
	if (is_nmethod(j))
		return step_compiled(s, ARM ? !called_java : after_native);
	if (called_java && j->vm.tail && !j->chunk && !frame_size(j))
		return enter_continuation(s);
	j->after_stub = true;
	if (!append_java(s, JAVA_STUB, header_field(j, j->vm.blob_name)))
		return CUT_DEPTH;
	if (!s->exact && frame_size(j))
		return pop_frame(s, s->values[REG_SP] + frame_size(j));
	return leave_stub(s);
}

// visit_java_frame is visit_frame for the code cache. A run of its frames ends at
// the stub through which native code calls Java. One that goes astray before
// keeps only its first frame.
VERIFIED_ALONE int visit_java_frame(struct state *s, struct rule *memo)
{
	if (!s || !memo)
		return CUT_NO_RULE;
	struct java_walk *j = &s->java;
	if (j->serial != s->process.serial) {
		j->serial = 0;
		if (probe_read_kernel(&j->vm, sizeof(j->vm), element(&tables, memo->fp)) || !still_valid(s))
			return HAND_OVER;
		j->serial = s->process.serial;
	}
	if (!j->end) {
		j->method = j->blob = j->chunk = j->calling_native[1] = 0;
		j->calling_native[0] = s->exact ? 0 : s->pc;
	} else if (j->calling_native[0] && !j->calling_native[1]) {
		j->calling_native[1] = s->pc;
	}

	int outcome;
	u64 from_return = s->pc - j->vm.call_stub_return;
	if (!from_return || (s->exact && from_return + CALL_STUB_BEFORE < CALL_STUB_BEFORE + CALL_STUB_AFTER)) {
		outcome = append_java(s, JAVA_STUB, STUB_CALL) ? pop_frame(s, s->values[REG_FP] + 16) : CUT_DEPTH;
		if (outcome == GO_ON && in_code_cache(j, s->pc))
			outcome = ASTRAY;
	} else {
		outcome = step_in_cache(s, memo);
		if (outcome == CHUNK_ENDS)
			outcome = leave_chunk(s);
		if (outcome == GO_ON && !in_code_cache(j, s->pc))
			outcome = ASTRAY;
	}
	if (outcome != ASTRAY)
		return outcome == TO_NATIVE ? GO_ON : outcome;
	if (j->end && j->end == s->record.user)
		s->record.user = j->sure;
	s->pc = s->first_pc; // which is recorded if there is nothing else
	return CUT_NO_RULE;
}
