// SPDX-License-Identifier: MIT OR GPL-2.0
//
// V8's heap: the identity and the name of a function. See v8.h.

// Offsets that are the same in every version.
enum {
	MAP_TYPE = 12,
	STRING_LENGTH = 12,
	ARRAY_LENGTH = 8,
	ELEMENTS = 16, // of arrays and sequential strings
	SCRIPT_NAME = 16,
	SCRIPT_ID = 64,
};
// A string's instance type.
enum { FIRST_NONSTRING = 128, ONE_BYTE = 8, UNCACHED = 16, NO_TYPE = 0xffff };
enum { SEQUENTIAL = 0, CONS = 1, EXTERNAL = 2, SLICED = 3, THIN = 5 };

INLINE bool is_object(u64 word)
{
	return word % 8 == 1 && word > PAGE && word >> 48 == 0;
}

INLINE u64 member(u64 object, u64 offset)
{
	return read_word(object - 1 + offset);
}

// map_type returns the instance type of the objects with this map.
INLINE u32 map_type(struct state *s, u64 map)
{
	u16 type;

	if (!is_object(map))
		return NO_TYPE;
	u64 *known = &s->v8.maps[map / 8 % V8_MAP_SLOTS];
	if (*known << 16 == map << 16)
		return *known >> 48;
	if (!read_user(&type, sizeof(type), map - 1 + MAP_TYPE))
		return NO_TYPE;
	*known = map | (u64)type << 48;
	return type;
}

// read_object puts an object's first bytes in v8.object, and returns its type.
// An object that the collector is moving has no map, and so no type.
VERIFIED_ALONE u32 read_object(struct state *s, u64 object, u32 size)
{
	if (!s || size > sizeof(s->v8.object) || !is_object(object) || !read_user(s->v8.object, size, object - 1))
		return NO_TYPE;
	return map_type(s, s->v8.object[0]);
}

INLINE u64 word_at(struct v8_walk *v, u8 offset)
{
	return v->object[offset / 8 % V8_OBJECT_WORDS];
}

INLINE u32 int_at(struct v8_walk *v, u8 offset)
{
	return word_at(v, offset) >> (offset & 4) * 8;
}

// fill_block is for nearby_member, and reports whether the memory could be read.
VERIFIED_ALONE int fill_block(struct state *s, u64 number)
{
	if (!s)
		return false;
	u64 slot = number % V8_BLOCKS;

	OPAQUE(slot);
	CLAMP(slot, V8_BLOCKS - 1);
	bool read = read_user(s->v8.blocks[slot], V8_BLOCK, number * V8_BLOCK);
	s->v8.block_numbers[slot] = read ? number : 0;
	return read;
}

// nearby_member is member for what every frame needs. A read costs much the same whatever
// its size, and a script's functions lie side by side, so each walk keeps the blocks around them.
INLINE u64 nearby_member(struct state *s, u64 object, u64 offset)
{
	u64 address = object - 1 + offset, number = address / V8_BLOCK;
	u64 slot = number % V8_BLOCKS, word = address % V8_BLOCK / 8;

	if (s->v8.block_numbers[slot] != number && !fill_block(s, number))
		return 0;
	return s->v8.blocks[slot][word];
}

// script_key returns the identity of a Script, or 0 if it is none. Each is read once in a walk.
INLINE u64 script_key(struct state *s, u64 script)
{
	struct v8_walk *v = &s->v8;
	struct known_script *known = &v->scripts[mix(0, script) % V8_SCRIPT_SLOTS];

	if (known->address != script) {
		u32 type = is_object(script) ? map_type(s, nearby_member(s, script, 0)) : NO_TYPE;
		u64 id = type == v->layout.script_type ? nearby_member(s, script, SCRIPT_ID) >> 32 : 0;
		if (type == NO_TYPE || (type == v->layout.script_type && !id))
			return 0;
		known->address = script;
		known->key = id ? mix(mix(v->seed, script), id) : 0;
	}
	v->builtin = script && !known->key;
	return script ? known->key : 0;
}

// identify_function returns the identity of a SharedFunctionInfo, or 0 if it is
// none or has no script, as builtins have none. No two functions of a process share
// one: an isolate never reuses a script's ID, and isolates share no addresses.
VERIFIED_ALONE u64 identify_function(struct state *s, u64 shared)
{
	if (!s)
		return 0;
	struct v8_walk *v = &s->v8;
	v->builtin = false;
	if (!is_object(shared) || map_type(s, nearby_member(s, shared, 0)) != v->layout.shared_type)
		return 0;
	// The number is the upper half of its word. The lower holds flags, which may change.
	u64 literal = nearby_member(s, shared, v->layout.literal_id - 4);
	v->script = nearby_member(s, shared, v->layout.script);
	v->name_or_scope = nearby_member(s, shared, v->layout.name_or_scope);
	if (!literal || !v->name_or_scope)
		return 0;
	v->script_key = script_key(s, v->script);
	return v->script_key ? mix(mix(mix(v->script_key, shared), literal >> 32), v->name_or_scope) | 1 : 0;
}

// take_piece appends the next flat piece of a string to the function's note. It
// returns true when there is none left.
INLINE int take_piece(struct state *s)
{
	if (!s->v8.pieces)
		return true;
	struct v8_walk *v = &s->v8;
	u64 string = v->pending[--v->pieces % V8_PIECES], skip = 0;
	u32 type = read_object(s, string, ELEMENTS);
	u64 length = int_at(v, STRING_LENGTH);

	if (type < FIRST_NONSTRING && (type % 8 == CONS || type % 8 == THIN) && v->pieces < V8_PIECES - 1) {
		if (type % 8 == CONS)
			v->pending[v->pieces++ % V8_PIECES] = member(string, ELEMENTS + 8);
		v->pending[v->pieces++ % V8_PIECES] = member(string, ELEMENTS);
		return false;
	}
	if (type < FIRST_NONSTRING && type % 8 == SLICED) {
		skip = member(string, ELEMENTS + 8) >> 32;
		string = member(string, ELEMENTS);
		type = read_object(s, string, ELEMENTS);
	}
	u64 data = string - 1 + ELEMENTS, wide = !(type & ONE_BYTE), size = length << wide, at = v->function.size;
	if (type % 8 == EXTERNAL)
		data = member(string, ELEMENTS + 8);
	OPAQUE(size);
	OPAQUE(at);
	if (size > MAX_NAME)
		size = MAX_NAME;
	if (type >= FIRST_NONSTRING || (type % 8 != SEQUENTIAL && type % 8 != EXTERNAL) || type & UNCACHED ||
	    at > 2 * MAX_NAME || !read_user(&v->function.bytes[at + 2], size, data + (skip << wide))) {
		v->pieces++; // the string is not whole
		return true;
	}
	v->function.bytes[at] = size;
	v->function.bytes[at + 1] = size >> 8 | wide << 7;
	v->function.size = at + 2 + size;
	return false;
}

static long each_piece(u32 index, struct state **s)
{
	return take_piece(*s) != 0;
}

// take_string appends a string to the function's note, and reports whether it could.
// Anything else, such as undefined, counts as empty.
VERIFIED_ALONE int take_string(struct state *s, u64 string)
{
	enum { MAX_STEPS = 64 };

	if (!s)
		return false;
	u32 type = read_object(s, string, 8);
	if (type >= FIRST_NONSTRING)
		return type != NO_TYPE || string % 2 == 0;
	struct state *argument = s;
	s->v8.pending[0] = string;
	s->v8.pieces = 1;
	loop(MAX_STEPS, each_piece, &argument, 0);
	return !s->v8.pieces;
}

// take_name puts a function's name and start in its note, from the ScopeInfo in v8.object.
INLINE int take_name(struct state *s, u64 scope)
{
	enum { LOCAL_COUNT = 24, MAX_INLINED_NAMES = 75 };
	enum { SAVED_CLASS = 1 << 10, FUNCTION_VARIABLE = 3 << 12, INFERRED_NAME = 1 << 14 };

	struct v8_walk *v = &s->v8;
	u32 flags = int_at(v, v->layout.scope_flags);
	u64 locals = word_at(v, LOCAL_COUNT) >> 32;
	u64 at = v->layout.scope_locals + 8 * (locals + (locals < MAX_INLINED_NAMES ? locals : 1));

	at += (flags % 16 == v->layout.module_scope ? 8 : 0) + (flags & SAVED_CLASS ? 8 : 0);
	u64 name = flags & FUNCTION_VARIABLE ? member(scope, at) : 0;
	at += flags & FUNCTION_VARIABLE ? 16 : 0;
	u64 inferred = flags & INFERRED_NAME ? member(scope, at) : 0;
	at += flags & INFERRED_NAME ? 8 : 0;
	v->function.start = member(scope, v->layout.scope_start ?: at) >> 32;
	u64 last; // a failed read must not pass for a function without a name
	if (!read_user(&last, sizeof(last), scope - 1 + at - 8) || !take_string(s, name))
		return false;
	return v->function.size > 2 || take_string(s, inferred);
}

// describe_function writes the note for what identify_function has just read.
// It returns the note's size, or 0.
VERIFIED_ALONE u64 describe_function(struct state *s, u64 id)
{
	if (!s)
		return 0;
	struct v8_walk *v = &s->v8;
	struct function_note *note = &v->function;

	note->size = 0;
	if (read_object(s, v->name_or_scope, 32) != v->layout.scope_type || !take_name(s, v->name_or_scope))
		return 0;
	note->name_size = note->size;
	if (read_object(s, v->script, SCRIPT_ID + 8) != v->layout.script_type)
		return 0;
	note->script_id = word_at(v, SCRIPT_ID) >> 32;
	if (!take_string(s, word_at(v, SCRIPT_NAME)))
		return 0;
	note->mark = FUNCTION_NOTE;
	note->id = id;
	note->script_key = v->script_key;
	note->script = v->script;
	note->script_type = v->layout.script_type;
	return __builtin_offsetof(struct function_note, bytes) + note->size;
}

// Notes are sent through each ring that needs them. A slot holds the last two.
INLINE u64 *v8_sent_slot(struct v8_walk *v, u64 id)
{
	return v->sent[(id + v->sent_salt) >> 8 & (V8_SENT_SLOTS - 1)];
}

INLINE bool v8_was_sent(struct v8_walk *v, u64 id)
{
	u64 *slot = v8_sent_slot(v, id);
	return slot[0] == id + v->sent_salt || slot[1] == id + v->sent_salt;
}

INLINE void v8_mark_sent(struct v8_walk *v, u64 id)
{
	u64 *slot = v8_sent_slot(v, id);
	slot[1] = slot[0];
	slot[0] = id + v->sent_salt;
}

// stage_function returns a function's identity, and asks for its note if it is new.
INLINE u64 stage_function(struct state *s, u64 shared)
{
	u64 id = identify_function(s, shared);

	if (id && !v8_was_sent(&s->v8, id))
		s->v8.new_function = id;
	return id;
}
