// SPDX-License-Identifier: MIT OR GPL-2.0
//
// The walk of V8's frames. They lie on the native stack and keep frame pointers,
// but their functions are heap objects, which move and die. So each function is
// described to the daemon before the first sample that needs it.

#include "v8_heap.h"
#include "v8_code.h"

// Below an entry frame's record, the exit frame of the JavaScript further out.
enum { NEXT_EXIT_FRAME = ARM ? 24 : 64 };
// The words below a frame record, in the order of their addresses.
enum { BYTECODE_OFFSET, BYTECODE, ARGUMENT_COUNT, FUNCTION, CONTEXT_OR_TYPE, FIXED_SLOTS };
// StackFrame::Type, doubled as it is in a frame.
enum { ENTRY_FRAME = 2, CONSTRUCT_ENTRY_FRAME = 4, LAST_FRAME_TYPE = 64 };
// The instruction of code that has inlined functions, but no note that says where.
enum { UNKNOWN_INLINING = -2 };
enum { V8_UNASKED, V8_ABSENT, V8_PRESENT };

// runs_v8 reports whether the task executed a program that has V8. It is asked
// only once a walk has met code that may be V8's, so other samples pay nothing.
VERIFIED_ALONE int runs_v8(struct state *s)
{
	if (!s)
		return false;
	struct v8_walk *v = &s->v8;
	if (v->presence != V8_UNASKED)
		return v->presence == V8_PRESENT;
	v->presence = V8_ABSENT;
	struct v8s *all = element(&v8s, 0);
	u32 number = all ? layout_number(s, all->programs) : 0;
	if (!all || !number || s->narrow)
		return false;
	v->presence = V8_PRESENT;
	v->layout = all->layouts[number % MAX_LAYOUTS];
	v->seed = mix(mix(mix(all->seed, s->incarnation.start_time), s->incarnation.mm), s->incarnation.exec_id);
	v->notes_epoch = all->notes_epoch;
	v->fp = 0;
	__builtin_memset(v->scripts, 0, sizeof(v->scripts));
	__builtin_memset(v->block_numbers, 0, sizeof(v->block_numbers));
	__builtin_memset(v->maps, 0, sizeof(v->maps));
	return true;
}

// read_frame fills v8.slots from the frame at fp, and returns its function's
// SharedFunctionInfo, or 0. Slots below sp have not been written yet.
VERIFIED_ALONE u64 read_frame(struct state *s, u64 fp, u64 sp)
{
	if (!s)
		return 0;
	struct v8_walk *v = &s->v8;

#pragma unroll
	for (int i = 0; i < FIXED_SLOTS; i++) {
		u64 at = fp - 8 * (FIXED_SLOTS - i);
		if (at < sp || !load(s, at, &v->slots[i]))
			v->slots[i] = 0;
	}
	if (!is_object(v->slots[CONTEXT_OR_TYPE]) || !is_object(v->slots[FUNCTION]))
		return 0;
	return nearby_member(s, v->slots[FUNCTION], v->layout.shared);
}

// owns reports whether the code that find_code found is that of the frame just read.
INLINE bool owns(struct v8_walk *v, int kind, u64 shared)
{
	return shared && kind != NO_CODE && v->owner == (kind == BASELINE_CODE ? v->slots[BYTECODE] : shared);
}

// is_v8_frame reports whether V8 built the frame that the walk's frame pointer leads to.
VERIFIED_ALONE int is_v8_frame(struct state *s)
{
	if (!s || !has(s, REG_FP) || s->values[REG_FP] - s->values[REG_SP] > MAX_FRAME)
		return false;
	u64 shared = read_frame(s, s->values[REG_FP], s->values[REG_SP]), type = s->v8.slots[CONTEXT_OR_TYPE];

	if (type && type % 2 == 0 && type <= LAST_FRAME_TYPE)
		return true;
	return read_object(s, shared, 8) == s->v8.layout.shared_type;
}

// What an interrupted function's frame is like.
enum { NOT_JAVASCRIPT, HAS_FRAME, BUILDS_FRAME, LACKS_FRAME };

// inspect_leaf looks at the function that was interrupted at pc. Unless it has a
// frame, v8.leaf is its SharedFunctionInfo, or 0 if that is not known.
INLINE int inspect_leaf(struct state *s, u64 pc, u64 fp, u64 sp)
{
	int kind = find_code(s, pc);

	if (kind == NO_CODE)
		return NOT_JAVASCRIPT;
	struct v8_walk *v = &s->v8;
	if (owns(v, kind, read_frame(s, fp, sp)))
		return HAS_FRAME;
	v->leaf = kind == OPTIMIZED_CODE ? v->owner : 0;
	// A caller's frame has a type or a function, and then a return address, above sp.
	return fp - sp < 16 ? BUILDS_FRAME : LACKS_FRAME;
}

// return_slot returns where code that lacks a frame has its return address. On arm64 that
// is in a register, and this word only gives the function a place on the stack.
INLINE u64 return_slot(u64 fp, u64 sp)
{
	return !ARM && read_word(sp) == fp ? sp + 8 : sp;
}

// leaf_return returns the return address of the interrupted code, if that lacks a frame.
INLINE u64 leaf_return(struct state *s)
{
	if (ARM)
		return has(s, REG_BX) ? s->values[REG_BX] & address_mask : 0;
	return read_word(return_slot(s->values[REG_FP], s->values[REG_SP]));
}

// begin_v8_frames takes the frame that the native walk has reached for V8's innermost.
INLINE void begin_v8_frames(struct state *s)
{
	struct v8_walk *v = &s->v8;

	v->fp = s->values[REG_FP];
	v->sp = s->values[REG_SP];
	v->pc = s->pc;
	v->exact = s->exact;
	v->leaf_return = s->exact ? leaf_return(s) : 0;
}

// may_be_v8 picks out generated code, and code without a description, as V8's builtins are.
INLINE bool may_be_v8(const struct rule *r)
{
	return r->kind == FRAME_POINTER || r->kind == NO_RULE || r->flags & CHECKED;
}

enum { FOLLOW_RULE = HAND_OVER + 1 };

// step_v8 moves to the caller where V8's conventions say more than the rule does.
// It returns what step would, or FOLLOW_RULE.
VERIFIED_ALONE int step_v8(struct state *s, u32 rule_kind, u32 derived)
{
	if (!s || !runs_v8(s) || !has(s, REG_FP))
		return FOLLOW_RULE;
	struct v8_walk *v = &s->v8;
	u64 fp = s->values[REG_FP], sp = s->values[REG_SP];
	int leaf = s->exact && rule_kind == FRAME_POINTER ? inspect_leaf(s, s->pc, fp, sp) : NOT_JAVASCRIPT;

	if (!v->fp) {
		if (!s->exact && !is_v8_frame(s))
			return FOLLOW_RULE;
		begin_v8_frames(s);
	}
	if (leaf == LACKS_FRAME) {
		u64 ra = leaf_return(s);
		if (follows_call(ra) != GO_ON)
			return FOLLOW_RULE;
		s->values[REG_SP] = return_slot(fp, sp) + 8;
		s->pc = ra;
		s->exact = false;
		s->known = 1u << REG_FP | (ARM ? 0 : 1u << REG_SP);
		return GO_ON;
	}
	bool in_doubt = rule_kind == NO_RULE || (rule_kind == FRAME_POINTER && derived && s->exact);
	if (leaf == NOT_JAVASCRIPT && (!in_doubt || !is_v8_frame(s)))
		return FOLLOW_RULE;
	s->exact = false; // no function is skipped, as they are found by their frames
	return step_frame_pointer(s);
}

INLINE void stage_frame(struct state *s, u64 id, s32 instruction, u64 marker)
{
	*staged_frame(s, s->record.runtime_frames++) = (struct runtime_frame){id, instruction, marker | 1};
}

INLINE s32 bytecode_offset(struct v8_walk *v)
{
	return (v->slots[BYTECODE_OFFSET] >> 32) + 1 - v->layout.bytecode_header;
}

// stream_stamp tells the optimized code that starts at an address from what was there before.
INLINE u64 stream_stamp(struct v8_walk *v, u64 start)
{
	read_user(v->object, 16, start - v->layout.stream_header + STREAM_CODE);
	return mix(mix(0, v->object[0]), v->object[1]);
}

// stage_known_call records a caller whose code has been looked up at this return address
// before, and reports whether it could. That saves up to four reads.
INLINE bool stage_known_call(struct state *s, u64 function)
{
	enum { LOOK_AGAIN_EVERY = 64 };

	struct v8_walk *v = &s->v8;
	u64 key = mix(function + v->sent_salt, v->pc);
	struct known_call *known = &v->calls[key % V8_CALL_SLOTS];
	s32 instruction = known->instruction;

	if (known->key != key)
		return false;
	if (known->stamp != (instruction < 0 ? v->slots[BYTECODE] : stream_stamp(v, v->pc - 1 - instruction)))
		return false;
	// V8 may have made the bytecode's position table since.
	if (known->id == function && (key + v->walks) % LOOK_AGAIN_EVERY == 0)
		return false;
	stage_frame(s, known->id, instruction < 0 && known->id != function ? bytecode_offset(v) : instruction, v->fp);
	return true;
}

// remember_call is for stage_known_call. The instruction of unoptimized code is -1.
INLINE void remember_call(struct v8_walk *v, u64 function, u64 id, s32 instruction)
{
	u64 key = mix(function + v->sent_salt, v->pc);
	u64 stamp = instruction < 0 ? v->slots[BYTECODE] : stream_stamp(v, v->start);

	v->calls[key % V8_CALL_SLOTS] = (struct known_call){key, id, stamp, instruction};
}

// stage_optimized records a frame of the code that was found last. Until the daemon
// has been sent the code's tables, the frame has only its function.
INLINE void stage_optimized(struct state *s, u64 function, u64 pc)
{
	struct v8_walk *v = &s->v8;
	u64 id = code_id(function, v->optimization, v->start);

	v->instruction = pc - v->start;
	if (v8_was_sent(v, id)) {
		stage_frame(s, id, v->instruction, v->fp);
		if (!v->exact)
			remember_call(v, function, id, v->instruction);
		return;
	}
	stage_frame(s, function, v->inlined_count ? UNKNOWN_INLINING : -1, v->fp);
	begin_positions(s, id, function);
}

// stage_interpreted records a caller that has no compiled code. The innermost frame's
// offset is in a register, and V8 makes the position table only on demand.
INLINE void stage_interpreted(struct state *s, u64 function)
{
	struct v8_walk *v = &s->v8;
	u64 id = code_id(function, 0, 0);
	bool interpreted = (u32)v->slots[BYTECODE_OFFSET] == 0 &&
			   read_object(s, v->slots[BYTECODE], 40) == v->layout.bytecode_type;

	v->instruction = bytecode_offset(v);
	if (interpreted && v8_was_sent(v, id)) {
		stage_frame(s, id, v->instruction, v->fp);
		remember_call(v, function, id, -1);
		return;
	}
	stage_frame(s, function, -1, v->fp);
	if (!interpreted)
		return;
	v->positions = word_at(v, v->layout.bytecode_positions);
	v->inlined_count = v->exits = v->maglev = 0;
	u32 type = read_object(s, v->positions, 8);
	if (type == v->layout.bytes_type || type == v->layout.trusted_bytes_type)
		begin_positions(s, id, function);
	else if (type != NO_TYPE || !is_object(v->positions)) // a failed read says nothing
		remember_call(v, function, function, -1);
}

// stage_javascript records the frame just read, unless a builtin runs in it.
VERIFIED_ALONE int stage_javascript(struct state *s, u64 shared)
{
	if (!s)
		return 0;
	struct v8_walk *v = &s->v8;
	u64 function = stage_function(s, shared), pc = v->pc - !v->exact;
	if (!function || (!v->exact && stage_known_call(s, function)))
		return 0;

	int kind = find_code(s, pc);
	if (v->exact && !owns(v, kind, shared)) { // a builtin without a frame was interrupted
		pc = v->leaf_return - 1;
		kind = pc > PAGE && pc >> 48 == 0 ? find_code(s, pc) : NO_CODE;
	}
	if (kind == OPTIMIZED_CODE && owns(v, kind, shared)) {
		stage_optimized(s, function, pc);
	} else if (kind == NO_CODE && !v->exact) {
		stage_interpreted(s, function);
	} else {
		stage_frame(s, function, -1, v->fp);
		if (!v->exact && owns(v, kind, shared))
			remember_call(v, function, function, -1);
	}
	return 0;
}

// stage_leaf records an interrupted function that has no frame, and moves to its caller.
VERIFIED_ALONE int stage_leaf(struct state *s)
{
	if (!s)
		return 0;
	struct v8_walk *v = &s->v8;
	int leaf = inspect_leaf(s, v->pc, v->fp, v->sp);
	if (leaf != BUILDS_FRAME && leaf != LACKS_FRAME)
		return 0;
	u64 id = stage_function(s, v->leaf);
	if (id)
		stage_frame(s, id, -1, v->sp);
	if (leaf == LACKS_FRAME) {
		v->pc = v->leaf_return;
		v->exact = false;
	}
	return 0;
}

// v8_frame records the frame at v8.fp and moves to its caller. It returns true at the end.
INLINE_IN_SWEEP int v8_frame(struct state *s)
{
	if (!s)
		return true;
	struct v8_walk *v = &s->v8;
	u64 fp = v->fp;

	if (fp % 8 || fp - v->sp > MAX_FRAME)
		return true;
	if (s->record.runtime_frames >= MAX_RUNTIME_DEPTH || s->record.runtime_frames >= depth) {
		s->record.runtime_cut = CUT_DEPTH;
		return true;
	}
	u64 shared = read_frame(s, fp, v->sp), type = v->slots[CONTEXT_OR_TYPE];
	if (shared)
		stage_javascript(s, shared);
	v->exact = false;
	v->sp = fp + 16;
	// The native code between two runs of JavaScript need not keep frame pointers.
	if (v->in_javascript && (type == ENTRY_FRAME || type == CONSTRUCT_ENTRY_FRAME))
		return !load(s, fp - NEXT_EXIT_FRAME, &v->fp);
	v->in_javascript |= shared != 0;
	if (!load(s, fp, &v->fp) || !load(s, fp + 8, &v->pc))
		return true;
	v->pc &= address_mask;
	return false;
}

// v8_step does the next piece of the walk, which leaves at most one note of each
// kind to be sent. It returns true at the end.
INLINE int v8_step(struct state *s, u32 index)
{
	s->v8.new_function = s->v8.maglev_bytes = s->v8.positions_bytes = 0;
	if (!index)
		return s->v8.exact && stage_leaf(s);
	return s->v8.describing ? continue_positions(s) : v8_frame(s);
}

static long each_v8_step(u32 index, struct note_output *o)
{
	struct v8_walk *v = &o->state->v8;
	int done = v8_step(o->state, index);
	u64 function = v->new_function ? describe_function(o->state, v->new_function) : 0;

	if (send_note(o, &v->function, function, sizeof(v->function)))
		v8_mark_sent(v, v->function.id);
	else if (v->new_function)
		v->describing = false; // its code's note would refer to nothing
	if (v->maglev_bytes && !send_note(o, &v->maglev_note, v->maglev_bytes, sizeof(v->maglev_note)))
		v->describing = false;
	if (send_note(o, &v->positions_note, v->positions_bytes, sizeof(v->positions_note))) {
		struct runtime_frame *frame = staged_frame(o->state, o->state->record.runtime_frames - 1);

		frame->id = v->positions_note.id;
		frame->instruction = v->instruction;
		v8_mark_sent(v, frame->id);
	}
	return done != 0;
}

// walk_v8 stages the task's JavaScript frames. It follows the native walk, which
// has found the innermost of V8's frames unless it had to give up before that.
INLINE void walk_v8(void *ctx, struct state *s, u32 ring)
{
	enum { MAX_STEPS = 4 * MAX_RUNTIME_DEPTH };
	struct v8_walk *v = &s->v8;

	if ((v->presence != V8_PRESENT && s->outcome != HAND_OVER) || s->record.runtime_frames || !runs_v8(s))
		return;
	if (!v->fp && s->outcome == HAND_OVER)
		begin_v8_frames(s);
	if (!v->fp)
		return;
	s->record.language = JAVASCRIPT;
	v->sent_salt = mix(v->notes_epoch, ring + 1);
	v->describing = v->in_javascript = false;
	v->allowance = MAGLEV_ALLOWANCE;
	v->walks++;

	struct note_output output = {s, ctx, ring};
	loop(MAX_STEPS, each_v8_step, &output, 0);
}
