// SPDX-License-Identifier: MIT OR GPL-2.0
//
// How far HotSpot's x86-64 code has come with its frame, from the instructions
// around the one that was interrupted.

// How far around its call the call stub has its frame.
enum { CALL_STUB_BEFORE = 96, CALL_STUB_AFTER = 48 };
// Where an interpreted frame keeps its locals and its bytecode pointer, below its frame pointer.
enum { LOCALS_AT = 56, BCP_AT = 64 };
enum { REG_METHOD = 3, REG_BCP = 13 };
enum { PUSH_RBP = 0x55, POP_RBP = 0x5d, RET = 0xc3, CALL = 0xe8 };
// Little-endian, as they are read.
enum { MOV_RBP_RSP = 0xec8b48, SUB_RSP_8 = 0xec8348, SUB_RSP_32 = 0xec8148, CALL_R10 = 0xd2ff41, MOV_R10 = 0xba49 };

INLINE u32 first_three(u64 code)
{
	return code & 0xffffff;
}

// pop_nothing leaves code that has no frame.
INLINE int pop_nothing(struct state *s)
{
	u64 sp = s->values[REG_SP];

	return return_to(s, stack_word(s, sp), sp + 8, s->values[REG_FP]);
}

// leave_unframed is for the interpreter's spans.
INLINE int leave_unframed(struct state *s, u32 kind, u32 ra_register, u32 sp_register)
{
	u64 ra = s->values[ra_register];

	if (ra_register == REG_SP)
		ra = stack_word(s, ra + (kind == SPAN_PUSHED_FP ? 8 : 0));
	return return_to(s, ra, s->values[sp_register], s->values[REG_FP]);
}

// is_barrier_call reports whether a compiled method may have pushed registers
// around its call of native code, as it does for some collectors' barriers.
INLINE bool is_barrier_call(struct state *s)
{
	enum { MOV_RSI_R15 = 0xf78b49 };
	struct java_walk *j = &s->java;

	if (j->vm.barriers == BARRIERS_PASS_THREAD)
		return first_three(read_word(s->pc - 8)) == MOV_RSI_R15 || first_three(read_word(s->pc - 16)) == MOV_RSI_R15;
	return j->vm.barriers == BARRIERS_ANY && blob_name(j) != BLOB_NAME("native nmethod");
}

// leave_compiled goes by the stack's alignment: a whole frame keeps it to 16 bytes.
VERIFIED_ALONE int leave_compiled(struct state *s, int may_push)
{
	enum { STORE_RBP_8 = 0x246c8948, STORE_RBP_32 = 0x24ac8948, REPNE_SCAS = 0xaf48f2 };

	if (!s)
		return ASTRAY;
	if (!s->exact && may_push && is_barrier_call(s))
		return CUT_NO_RULE;
	u64 sp = s->values[REG_SP], size = frame_size(&s->java);
	if (sp % 16 && in_code_cache(&s->java, stack_word(s, sp)))
		return pop_nothing(s);
	if (!size)
		return CUT_NO_RULE;
	if (!s->exact)
		return pop_frame(s, sp + sp % 16 + size);

	u64 before = read_word(s->pc - 8), code = read_word(s->pc);
	if (sp % 16) // one word has been pushed
		return first_three(code) == REPNE_SCAS ? CUT_NO_RULE : pop_frame(s, sp + 8 + size);
	bool after_push = before >> 56 == PUSH_RBP || before >> 32 == ((u64)MOV_RBP_RSP << 8 | PUSH_RBP);
	u32 next = first_three(code);
	if ((u8)code == POP_RBP || (after_push && (next == SUB_RSP_8 || next == SUB_RSP_32 || next == MOV_RBP_RSP)))
		return pop_frame(s, sp + 16);
	if (first_three(before >> 8) == SUB_RSP_32 && ((u32)code == STORE_RBP_8 || (u32)code == STORE_RBP_32))
		return return_to(s, stack_word(s, sp + size - 8), sp + size, s->values[REG_FP]);
	if ((code & 0xf8) == 0x58 || (code & 0xf8ff) == 0x5841 || next == REPNE_SCAS) // two words have, or more
		return CUT_NO_RULE;
	return pop_frame(s, sp + size);
}

// calls_blob reports whether a return address follows a call into the present blob.
VERIFIED_ALONE int calls_blob(struct state *s, u64 ra)
{
	if (!s || !in_code_cache(&s->java, ra))
		return false;
	u64 last = read_word(ra - 8);
	if ((u8)(last >> 24) == CALL && blob_holds(&s->java, ra + (s32)(last >> 32)))
		return true;
	return last >> 40 == CALL_R10 && (u16)read_word(ra - 13) == MOV_R10 && blob_holds(&s->java, read_word(ra - 11));
}

// leave_adapter is for the code between the interpreter and a compiled method. On
// the way to the interpreter it moves the return address down, through rax, and
// keeps the caller's stack pointer in r13.
INLINE int leave_adapter(struct state *s, u64 ra)
{
	u64 sp = s->values[REG_SP], before = read_word(s->pc - 8), caller_sp = s->values[s->java.vm.sender_sp % 32];

	if (first_three(before >> 32) == SUB_RSP_8 || first_three(before >> 8) == SUB_RSP_32)
		return CUT_NO_RULE;
	if (in_interpreter(&s->java, ra) || ra == s->java.vm.call_stub_return || s->values[REG_AX] != ra)
		return pop_nothing(s);
	return caller_sp - sp < PAGE ? return_to(s, ra, caller_sp, s->values[REG_FP]) : CUT_NO_RULE;
}

// leave_stub is for code of which the JVM does not say how large its frame is.
VERIFIED_ALONE int leave_stub(struct state *s)
{
	if (!s)
		return ASTRAY;
	struct java_walk *j = &s->java;
	u64 sp = s->values[REG_SP], fp = s->values[REG_FP], size = frame_size(j);
	u64 top = stack_word(s, sp), name = blob_name(j);

	if (s->exact && name == BLOB_NAME("I2C/C2I adapters"))
		return leave_adapter(s, top);
	if (s->exact && (name == BLOB_NAME("flush_icache_stub") || name == BLOB_NAME("jni_fast_GetField")))
		return pop_nothing(s) == GO_ON ? TO_NATIVE : ASTRAY;
	if (s->exact && (is_frameless(name) || (name == BLOB_NAME("MethodHandles adapters") && in_interpreter(j, top))))
		return pop_nothing(s);
	if (has(s, REG_FP) && fp - sp < PAGE && calls_blob(s, stack_word(s, fp + 8)))
		return pop_frame(s, fp + 16);
	if (s->exact && calls_blob(s, top))
		return pop_nothing(s);
	if (s->exact && top == fp && calls_blob(s, stack_word(s, sp + 8)))
		return pop_frame(s, sp + 16);
	if (size && calls_blob(s, stack_word(s, sp + size - 8)))
		return pop_frame(s, sp + size);
	return CUT_NO_RULE;
}
