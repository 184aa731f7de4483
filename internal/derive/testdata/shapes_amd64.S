// The shapes of hand-written code, each with its true description.
#define FUNCTION(name) .p2align 4; name: .cfi_startproc
#define PUSH(r) push r; .cfi_adjust_cfa_offset 8; .cfi_rel_offset r, 0
#define POP(r) pop r; .cfi_adjust_cfa_offset -8; .cfi_restore r
#define GROW(n) sub $n, %rsp; .cfi_adjust_cfa_offset n
#define SHRINK(n) add $n, %rsp; .cfi_adjust_cfa_offset -n

	.text
FUNCTION(leaf)
	vpaddd %zmm1, %zmm2, %zmm3
	ret
	.cfi_endproc

FUNCTION(realigned_by_register)
	PUSH(%rbx)
	mov %rsp, %r10
	.cfi_def_cfa_register %r10
	and $-64, %rsp
	sub $128, %rsp
	call leaf
	mov %r10, %rsp
	.cfi_def_cfa_register %rsp
	POP(%rbx)
	ret
	.cfi_endproc

FUNCTION(realigned_by_slot)
	mov %rsp, %rax
	.cfi_def_cfa_register %rax
	and $-32, %rsp
	sub $64, %rsp
	mov %rax, 56(%rsp)
	.cfi_escape 0x0f, 5, 0x77, 56, 0x06, 0x23, 8 // *(rsp + 56) + 8
	xor %eax, %eax
1:	dec %edi
	jnz 1b
	mov 56(%rsp), %rsp
	.cfi_def_cfa %rsp, 8
	ret
	.cfi_endproc

FUNCTION(probes_its_frame)
	lea -0x8000(%rsp), %r11
	.cfi_def_cfa %r11, 0x8008
1:	sub $0x1000, %rsp
	orq $0, (%rsp)
	cmp %r11, %rsp
	jne 1b
	.cfi_def_cfa_register %rsp
	xor %r11d, %r11d
	SHRINK(0x8000)
	ret
	.cfi_endproc

FUNCTION(allocates)
	PUSH(%rbp)
	mov %rsp, %rbp
	.cfi_def_cfa_register %rbp
1:	sub $32, %rsp
	dec %edi
	jnz 1b
	leave
	.cfi_def_cfa %rsp, 8
	.cfi_restore %rbp
	ret
	.cfi_endproc

FUNCTION(holds_return_address)
	pop %rdx
	.cfi_def_cfa_offset 0
	.cfi_register %rip, %rdx
	syscall
	push %rdx
	.cfi_def_cfa_offset 8
	.cfi_offset %rip, -8
	ret
	.cfi_endproc

// Only the contradiction shows that its call does not return.
FUNCTION(dies)
	GROW(24)
	test %edi, %edi
	jz 1f
	SHRINK(24)
	ret
1:	.cfi_adjust_cfa_offset 24
	call exit@PLT
	.cfi_endproc
unaligned_and_unreferenced:
	.cfi_startproc
	PUSH(%rbx)
	call getpid@PLT
	POP(%rbx)
	ret
	.cfi_endproc

// Its cases are reached only through a pointer.
FUNCTION(dispatches)
	PUSH(%rbx)
	jmp *(%rdi)
	inc %ebx
	jmp *8(%rdi)
	call leaf
	POP(%rbx)
	ret
	.cfi_endproc
