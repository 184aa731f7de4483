// SPDX-License-Identifier: MIT OR GPL-2.0
//
// The walk of CPython's own frames. They lie on the heap, and a code object may
// be freed and its address reused at any moment after the sample. So each is
// known by a hash of its name, file and line table, and those are sent to the
// daemon before the first sample that needs them.

enum { POINTER_TAGS = 3, FRAME_OWNED_BY_INTERPRETER = 3 };
enum text { NAME, FILE, LINES };
// What a step asks of its caller.
enum { PYTHON_DONE, PYTHON_NEXT, PYTHON_SEND };

INLINE u64 field(struct python_walk *p, u8 offset)
{
	u64 *word = (u64 *)&p->object[offset];
	OPAQUE(word); // or the compiler, unsure of its alignment, loads it byte by byte
	return *word;
}

struct key_search {
	struct state *state;
	u64 thread_pointer, found;
	bool glibc;
};

// each_key looks for the PyThreadState whose thread_id is pthread_self(). That is
// the thread pointer on x86-64, and lies just below it on arm64.
static long each_key(u32 index, struct key_search *search)
{
	struct python_walk *p = &search->state->python;
	u64 *words = (u64 *)p->note.bytes;
	u64 value = words[(index + 1) % 256], sequence = words[index % 256];

	// glibc keeps an odd sequence number before each value.
	if (value < PAGE || value % 8 || (search->glibc && (sequence % 2 == 0 || sequence >> 20)))
		return false;
	u64 below = search->thread_pointer - read_word(value + p->layout.thread_id);
	if (ARM ? below - 1 >= PAGE : below != 0)
		return false;
	search->found = value;
	return true;
}

// thread_state searches the thread's first pthread keys. Unlike the thread-local
// variable, the key holds the state while the GIL is released too.
VERIFIED_ALONE u64 thread_state(struct state *s, u64 thread_pointer)
{
	// The size of glibc's struct pthread varies, and on arm64 its start with it.
	const u64 glibc_keys = ARM ? -0x700 : 0x310, musl_keys = ARM ? -0x58 : 0x80;
	enum { GLIBC_WORDS = ARM ? 128 : 64, MUSL_WORDS = 32 };

	if (!s)
		return 0;
	struct key_search search = {s, thread_pointer, 0, true};
	u8 *bytes = s->python.note.bytes;
	if (read_user(bytes, 8 * GLIBC_WORDS, thread_pointer + glibc_keys))
		loop(GLIBC_WORDS - 1, each_key, &search, 0);
	if (search.found)
		return search.found;
	search.glibc = false;
	u64 keys = read_word(thread_pointer + musl_keys);
	if (keys && read_user(bytes + 8, 8 * MUSL_WORDS, keys))
		loop(MUSL_WORDS, each_key, &search, 0);
	return search.found;
}

struct hashing {
	struct python_walk *walk;
	u64 hash, start;
};

static long each_word(u32 index, struct hashing *h)
{
	u64 at = h->start + 8 * index;

	OPAQUE(at);
	if (at > sizeof(h->walk->note.bytes) - 8)
		return true;
	u64 *word = (u64 *)&h->walk->note.bytes[at];
	OPAQUE(word);
	h->hash = mix(h->hash, *word);
	return false;
}

// hash_text finds where the bytes of a code object's name, file or line table
// are, and hashes them. It reports whether it could.
VERIFIED_ALONE int hash_text(struct state *s, u32 which, u64 object)
{
	enum { CHUNK = 128, LONGEST_HEADER = 80, SHORT_WORDS = 10 };

	if (!s || which > LINES)
		return false;
	struct python_walk *p = &s->python;
	struct python_text *text = &p->texts[which];
	// The objects of one stack are all alive, so one address is one object.
	if (text->object == object)
		return object != 0;
	text->object = 0;

	// The next page may never have been touched, and then cannot be read.
	u64 base = p->layout.object_size, size = PAGE - object % PAGE;
	u64 start = which == LINES ? base + 16 : p->layout.ascii_size;
	size = size < start ? start : size;
	CLAMP(size, CHUNK);
	if (!read_user(p->note.bytes, size, object))
		return false;
	u64 length = *(u64 *)&p->note.bytes[base & 0x38];
	u32 width = 1, limit = which == LINES ? MAX_LINES : MAX_NAME;
	if (which != LINES) { // PyASCIIObject.state: kind in three bits, then compact and ascii
		u32 flags = *(u32 *)&p->note.bytes[(base + 16) & 0x38] >> p->layout.kind_shift;
		width = flags & 7;
		if (!(flags & 8) || !width || width > 4 || width == 3)
			return false;
		if (!(flags & 16))
			start = p->layout.compact_size;
	}
	if (length >> 28)
		return false;
	length *= width;
	if (length > limit)
		length = limit;
	CLAMP(length, MAX_LINES);
	CLAMP(start, LONGEST_HEADER);
	if (start + length > size && !read_user(&p->note.bytes[start], length, object + start))
		return false;

	u64 *end = (u64 *)&p->note.bytes[start + length];
	OPAQUE(end);
	*end = 0;
	struct hashing h = {p, mix(p->seed, length << 3 | width), start};
	if (length <= 8 * SHORT_WORDS) { // most are, and bpf_loop would cost more than reading them
		u64 *first = (u64 *)&p->note.bytes[start];
		OPAQUE(first);
		u64 hash = h.hash;
#pragma unroll
		for (u32 word = 0; word < SHORT_WORDS; word++) {
			u64 within = (8 * word - length) >> 63;
			OPAQUE(within);
			hash = mix(hash, first[word] & -within);
		}
		h.hash = hash;
	} else {
		loop((length + 7) / 8, each_word, &h, 0);
	}
	*text = (struct python_text){object, object + start, h.hash, length, width};
	return true;
}

// hash_code returns the identity of the code object in p->object, or 0. The user
// is part of it, so that nobody can give another's code a name by a collision.
VERIFIED_ALONE u64 hash_code(struct state *s)
{
	if (!s)
		return 0;
	struct python_walk *p = &s->python;
	if (!hash_text(s, NAME, field(p, p->layout.name)) || !hash_text(s, FILE, field(p, p->layout.file)) ||
	    !hash_text(s, LINES, field(p, p->layout.lines)))
		return 0;
	u64 hash = mix(p->seed, (u32)field(p, p->layout.first_line) << 8 | p->layout.minor);
	for (int which = NAME; which <= LINES; which++)
		hash = mix(hash, p->texts[which].hash);
	return mix(hash, (u32)get_current_uid_gid()) | 1;
}

// write_note describes the code that hash_code has just read. It returns the
// note's size, or 0.
VERIFIED_ALONE u64 write_note(struct state *s, u64 id)
{
	if (!s)
		return 0;
	struct python_walk *p = &s->python;
	struct code_note *note = &p->note;
	u64 name = p->texts[NAME].size, file = p->texts[FILE].size, lines = p->texts[LINES].size;

	CLAMP(name, MAX_NAME);
	CLAMP(file, MAX_NAME);
	CLAMP(lines, MAX_LINES);
	if (!read_user(note->bytes, name, p->texts[NAME].data) ||
	    !read_user(&note->bytes[name], file, p->texts[FILE].data) ||
	    !read_user(&note->bytes[name + file], lines, p->texts[LINES].data))
		return 0;
	note->mark = NOTE_MARK;
	note->first_line = field(p, p->layout.first_line);
	note->id = id;
	note->sizes[NAME] = name;
	note->sizes[FILE] = file;
	note->sizes[LINES] = lines;
	note->widths = p->texts[NAME].width | p->texts[FILE].width << 4;
	note->minor = p->layout.minor;
	return __builtin_offsetof(struct code_note, bytes) + name + file + lines;
}

// Notes are sent through each ring that needs them, so that they arrive in time.
// Two that pushed each other out would be sent with every sample, hence the ways.
INLINE u64 *sent_ways(struct python_walk *p, u64 id)
{
	return p->sent[(id + p->sent_salt) >> 8 & (SENT_SETS - 1)];
}

INLINE bool was_sent(struct python_walk *p, u64 id)
{
	u64 *ways = sent_ways(p, id), tag = id + p->sent_salt;

	return ways[0] == tag || ways[1] == tag || ways[2] == tag || ways[3] == tag;
}

INLINE void mark_sent(struct python_walk *p, u64 id)
{
	u64 *ways = sent_ways(p, id);

	for (int way = 3; way > 0; way--)
		ways[way] = ways[way - 1];
	ways[0] = id + p->sent_salt;
}

// identify_code fills in a frame's identity, from the code object in p->object.
VERIFIED_ALONE int identify_code(struct state *s, u64 code)
{
	if (!s)
		return PYTHON_DONE;
	struct python_walk *p = &s->python;
	// From 3.12 on, co_version tells apart the code objects that a process has had
	// at one address, which spares reading their texts.
	u32 version = p->layout.version ? field(p, p->layout.version) : 0;
	u64 key = mix(mix(s->incarnation.start_time + s->incarnation.exec_id, s->incarnation.mm), code);
	key = mix(mix(key, version ^ field(p, p->layout.lines) << 16), field(p, p->layout.file) ^ field(p, p->layout.name) << 16);
	struct known_code *known = p->known[key % KNOWN_SETS];

	p->id = known[0].key == key ? known[0].id : known[1].key == key ? known[1].id : 0;
	if (version && p->id && was_sent(p, p->id))
		return PYTHON_NEXT;
	p->id = hash_code(s);
	if (!p->id)
		return PYTHON_NEXT;
	if (version) {
		known[1] = known[0];
		known[0] = (struct known_code){key, p->id};
	}
	return was_sent(p, p->id) ? PYTHON_NEXT : PYTHON_SEND;
}

// bytecode_start returns where the instructions that a frame runs begin. Without
// the GIL, 3.14 gives each thread its own copy.
INLINE u64 bytecode_start(struct python_walk *p, u64 code, u32 copy)
{
	return copy ? read_word(field(p, p->layout.copies) + 8 + 8 * (u64)copy) : code + p->layout.bytecode;
}

// python_frame records the frame at p->frame and moves to its caller.
//
// Each call of the interpreter's C function runs one or more Python frames. The
// outermost of them gets a marker: the address of something on that call's stack.
VERIFIED_ALONE int python_frame(struct state *s)
{
	if (!s)
		return PYTHON_DONE;
	struct python_walk *p = &s->python;
	const struct python_layout *l = &p->layout;
	u64 frame = p->frame, count = s->record.runtime_frames;

	if (!frame)
		return PYTHON_DONE;
	if (!read_user(p->object, l->frame_size, frame)) {
		s->record.runtime_cut = CUT_BAD_STACK;
		return PYTHON_DONE;
	}
	u64 code = field(p, l->code) & ~POINTER_TAGS, instruction = field(p, l->instruction);
	u32 copy = l->copy ? field(p, l->copy) : 0;
	u8 entry = field(p, l->entry);
	p->frame = field(p, l->previous);

	if (l->minor >= 12 && entry >= FRAME_OWNED_BY_INTERPRETER) { // a shim on the C stack
		struct runtime_frame *last = staged_frame(s, count - 1);
		if (count && !last->marker)
			last->marker = frame | 1;
		return PYTHON_NEXT;
	}
	if (count == MAX_RUNTIME_DEPTH || count == depth) {
		s->record.runtime_cut = CUT_DEPTH;
		return PYTHON_DONE;
	}
	struct runtime_frame *out = staged_frame(s, count);
	s->record.runtime_frames++;
	*out = (struct runtime_frame){.instruction = instruction};
	if (l->minor == 10 || (l->minor == 11 && entry)) {
		out->marker = p->cframe | 1;
		p->cframe = read_word(p->cframe + l->cframe_previous);
	}

	if (!read_user(p->object, l->code_size, code))
		return PYTHON_NEXT;
	if (l->minor >= 11)
		out->instruction = instruction - bytecode_start(p, code, copy);
	int outcome = identify_code(s, code);
	out->id = p->id;
	return outcome;
}

static long each_python_frame(u32 index, struct note_output *o)
{
	struct state *s = o->state;
	struct python_walk *p = &s->python;
	int outcome = python_frame(s);

	if (outcome != PYTHON_SEND)
		return outcome == PYTHON_DONE;
	u64 size = write_note(s, p->id);
	CLAMP(size, sizeof(p->note));
	if (size && output_extra(o->ctx, o->ring, &p->note, size))
		mark_sent(p, p->id);
	return false;
}

// walk_python stages the task's Python frames, if its program is an interpreter.
INLINE void walk_python(void *ctx, struct state *s, struct task_struct *task, u32 ring)
{
	struct python_walk *p = &s->python;
	struct pythons *all = element(&pythons, 0);
	u32 number = all ? layout_number(s, all->programs) : 0;

	if (!all || !number || s->narrow)
		return;
	p->layout = all->layouts[number % MAX_LAYOUTS];
	u64 thread = thread_state(s, task->thread.THREAD_POINTER);
	if (!thread)
		return;
	s->record.language = PYTHON;
	p->seed = all->seed;
	p->sent_salt = mix(all->notes_epoch, ring + 1);
	for (int which = NAME; which <= LINES; which++)
		p->texts[which].object = 0;
	p->cframe = p->layout.cframe ? read_word(thread + p->layout.cframe) : 0;
	p->frame = read_word((p->layout.frame_in_cframe ? p->cframe : thread) + p->layout.frame);

	struct note_output output = {s, ctx, ring};
	loop(2 * MAX_RUNTIME_DEPTH + 1, each_python_frame, &output, 0);
}
