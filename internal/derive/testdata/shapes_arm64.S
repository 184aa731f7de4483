// The shapes of hand-written code, each with its true description.
#define FUNCTION(name) .p2align 4; name: .cfi_startproc
#define ENTER stp x29, x30, [sp, -16]!; .cfi_def_cfa_offset 16; .cfi_offset x29, -16; .cfi_offset x30, -8
#define LEAVE ldp x29, x30, [sp], 16; .cfi_def_cfa_offset 0; .cfi_restore x29; .cfi_restore x30

	.text
FUNCTION(leaf)
	ret
	.cfi_endproc

FUNCTION(holds_return_address)
	mov x15, x30
	.cfi_register x30, x15
	bl leaf
	ret x15
	.cfi_endproc

FUNCTION(saves_vectors)
	sub sp, sp, 64
	.cfi_def_cfa_offset 64
	st1 {v8.2d-v11.2d}, [sp]
	ld1 {v8.2d-v11.2d}, [sp], 64
	.cfi_def_cfa_offset 0
	ret
	.cfi_endproc

FUNCTION(large_frame)
	mov x12, 0x2340
	movk x12, 1, lsl 16
	sub sp, sp, x12
	.cfi_def_cfa_offset 0x12340
	str xzr, [sp]
	add sp, sp, x12
	.cfi_def_cfa_offset 0
	ret
	.cfi_endproc

FUNCTION(realigned)
	mov x7, sp
	.cfi_def_cfa_register x7
	sub x9, sp, 256
	and sp, x9, -64
	str xzr, [sp]
	mov sp, x7
	.cfi_def_cfa_register sp
	ret
	.cfi_endproc

// Only the contradiction shows that its call does not return.
	.globl dies
	.type dies, %function
FUNCTION(dies)
	ENTER
	bl exit
	.cfi_endproc
unaligned_and_unreferenced:
	.cfi_startproc
	ENTER
	bl getpid
	LEAVE
	ret
	.cfi_endproc

// Its cases are reached only through a pointer.
FUNCTION(dispatches)
	ENTER
	br x0
	add x1, x1, 1
	br x1
	bl leaf
	LEAVE
	ret
	.cfi_endproc
