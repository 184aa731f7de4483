// Shapes whose frames only unusual DWARF rules describe, and coroutines. It is
// part of shapes.c. Each function in assembly takes a number of rounds to spin.
#include <ucontext.h>

void cfa_in_scratch(long), cfa_in_saved(long), cfa_by_index(long), cfa_in_red_zone(long), saves_in_red_zone(long);
// Calls a function on a new stack, with a return address of zero. It must not return.
void start_on(void *top, void (*function)(void));

#define FUNCTION(name, body)                                                   \
	__asm__(".text\n.p2align 4\n.type " #name ", %function\n" #name ":\n" \
		".cfi_startproc\n" body "\n.cfi_endproc\n.size " #name ", .-" #name);

#if defined(__aarch64__)
#define SPIN "1: subs x0, x0, #1; b.ne 1b;"
#define REALIGN "sub x10, sp, #256; and sp, x10, #-256;"
#define ENTER "stp x29, x30, [sp, #-32]!; .cfi_def_cfa_offset 32; .cfi_offset 29, -32; .cfi_offset 30, -24;"
#define LEAVE ".cfi_def_cfa sp, 32; ldp x29, x30, [sp], #32; .cfi_def_cfa_offset 0; .cfi_restore 29; .cfi_restore 30; ret"

FUNCTION(helper, SPIN "ret")
FUNCTION(cfa_in_scratch, ENTER "mov x9, sp; .cfi_def_cfa_register x9;" REALIGN "bl helper; mov sp, x9;" LEAVE)
FUNCTION(borrower, ENTER "str x19, [sp, #16]; .cfi_offset 19, -16; mov x19, #0; bl helper;"
		   "ldr x19, [sp, #16]; .cfi_restore 19;" LEAVE)
FUNCTION(cfa_in_saved, ENTER "str x19, [sp, #16]; .cfi_offset 19, -16; mov x19, sp; .cfi_def_cfa_register x19;" REALIGN
		       "bl borrower; mov sp, x19; .cfi_def_cfa_register sp; ldr x19, [sp, #16]; .cfi_restore 19;" LEAVE)
// The CFA is [sp + 8 * x9] + 32.
FUNCTION(cfa_by_index, ENTER "mov x11, sp; .cfi_def_cfa_register x11;" REALIGN "mov x9, #3; str x11, [sp, x9, lsl #3];"
		       ".cfi_escape 0x0f, 10, 0x8f, 0, 0x79, 0, 0x38, 0x1e, 0x22, 0x06, 0x23, 32; mov x11, #0;" SPIN
		       "ldr x11, [sp, x9, lsl #3]; mov sp, x11;" LEAVE)
// arm64 has no red zone.
FUNCTION(cfa_in_red_zone, SPIN "ret")
FUNCTION(saves_in_red_zone, SPIN "ret")
FUNCTION(start_on, "mov sp, x0; mov x30, #0; mov x16, x1; br x16")
#else
#define SPIN "1: dec %rdi; jnz 1b;"
#define REALIGN "sub $256, %rsp; and $-256, %rsp;"
#define PUSH_R12 "push %r12; .cfi_def_cfa_offset 16; .cfi_offset r12, -16;"
#define POP_R12 "pop %r12; .cfi_def_cfa_offset 8; ret"

FUNCTION(helper, SPIN "ret")
FUNCTION(cfa_in_scratch, "mov %rsp, %rax; .cfi_def_cfa_register rax;" REALIGN
			 "call helper; mov %rax, %rsp; .cfi_def_cfa_register rsp; ret")
FUNCTION(borrower, PUSH_R12 "xor %r12d, %r12d; call helper;" POP_R12)
FUNCTION(cfa_in_saved, PUSH_R12 "mov %rsp, %r12; .cfi_def_cfa_register r12;" REALIGN
		       "call borrower; mov %r12, %rsp; .cfi_def_cfa_register rsp;" POP_R12)
// The CFA is [rsp + 8 * r9] + 8.
FUNCTION(cfa_by_index, "mov %rsp, %rax; .cfi_def_cfa_register rax;" REALIGN "mov $3, %r9d; mov %rax, (%rsp,%r9,8);"
		       ".cfi_escape 0x0f, 10, 0x77, 0, 0x79, 0, 0x38, 0x1e, 0x22, 0x06, 0x23, 8; xor %eax, %eax;" SPIN
		       "mov (%rsp,%r9,8), %rsp; .cfi_def_cfa rsp, 8; ret")
// The CFA is [rsp - 8] + 8. The function's own copy of that word is in its frame.
FUNCTION(cfa_in_red_zone, "mov %rsp, %rax; .cfi_def_cfa_register rax;" REALIGN "mov %rax, 16(%rsp); mov %rax, -8(%rsp);"
			  ".cfi_escape 0x0f, 5, 0x77, 0x78, 0x06, 0x23, 8; xor %eax, %eax;" SPIN
			  "mov 16(%rsp), %rsp; .cfi_def_cfa rsp, 8; ret")
// The register is left pointing at a frame further up, so that trusting it would skip a caller.
FUNCTION(saves_in_red_zone, "mov %rbp, -8(%rsp); .cfi_offset rbp, -16; mov (%rbp), %rbp;" SPIN
			    "mov -8(%rsp), %rbp; .cfi_restore rbp; ret")
FUNCTION(start_on, "mov %rdi, %rsp; push $0; jmp *%rsi")
#endif

enum { ROUNDS = 500000 };

FRAME static void scratch(void) { cfa_in_scratch(ROUNDS); STAY(); }
FRAME static void saved(void) { cfa_in_saved(ROUNDS); STAY(); }
FRAME static void indexed(void) { cfa_by_index(ROUNDS); STAY(); }
FRAME static void sliding(void) { cfa_in_red_zone(ROUNDS); STAY(); }

// Asking for the frame's address makes these two keep a frame pointer.
FRAME static void framed(void) { saves_in_red_zone(ROUNDS); sink += (long)__builtin_frame_address(0); }
FRAME static void redzone(void) { framed(); sink += (long)__builtin_frame_address(0); }

// Generated code that keeps no frame pointer, under a function that does.
static void (*generated_leaf)(long);

FRAME static void skipped(void) { generated_leaf(ROUNDS); sink += (long)__builtin_frame_address(0); }

FRAME static void unframed(void)
{
	if (!generated_leaf) {
		enum { HELPER_SIZE = 16 };
		char *memory = mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
		extern const char helper[];

		memcpy(memory, helper, HELPER_SIZE);
		__builtin___clear_cache(memory, memory + HELPER_SIZE);
		generated_leaf = (void *)memory;
	}
	skipped();
	STAY();
}

static ucontext_t resumer, suspended;
static char coroutine_stack[1 << 16] __attribute__((aligned(16)));

FRAME static void body(void) { spin(); STAY(); }
FRAME static void endless_body(void) { spin(); setcontext(&resumer); }

FRAME static void coroutine(void)
{
	getcontext(&suspended);
	suspended.uc_stack = (stack_t){.ss_sp = coroutine_stack, .ss_size = sizeof(coroutine_stack)};
	suspended.uc_link = &resumer;
	makecontext(&suspended, body, 0);
	swapcontext(&resumer, &suspended);
	STAY();
}

FRAME static void zeroed(void)
{
	volatile int started = 0;

	getcontext(&resumer);
	if (!started++)
		start_on(coroutine_stack + sizeof(coroutine_stack), endless_body);
}
