// SPDX-License-Identifier: MIT OR GPL-2.0
//
// The parts of the kernel's interface that the unwinder uses. No system header
// is included, so that the objects depend on these files and clang alone.

typedef unsigned char u8;
typedef signed char s8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef int s32;
typedef unsigned long long u64;
typedef _Bool bool;
enum { false, true };

#define SECTION(name) __attribute__((section(name), used))
#define INLINE static inline __attribute__((always_inline))
// The verifier checks such a function once, however it is reached. It assumes
// that a pointer argument may be null.
#define VERIFIED_ALONE __attribute__((noinline))
// Keeps the compiler from moving or dropping a check that the verifier must see.
#define OPAQUE(x) asm volatile("" : "+r"(x))
// Caps a value so that every later use has the bound. Linux 6.1's verifier learns
// none from a remainder, nor for a copy that was spilled before a check.
#define CLAMP(x, most) asm volatile("if %0 <= %1 goto +1\n\t%0 = %1" : "+r"(x) : "i"(most))

enum { MAP_ARRAY = 2, MAP_PERF_EVENT_ARRAY = 4, MAP_LRU_HASH = 9, MAP_RINGBUF = 27 };
enum { RB_FORCE_WAKEUP = 2 };
enum { MAP_MMAPABLE = 1 << 10 };

// The loader sets every map's number of entries.
#define MAP(name, kind, flags, key_type, value_type) \
	struct {                                     \
		int (*type)[kind];                   \
		int (*map_flags)[flags];             \
		int (*max_entries)[1];               \
		int (*key_size)[sizeof(key_type)];   \
		int (*value_size)[sizeof(value_type)]; \
	} name SECTION(".maps")

// These are read wherever the running kernel's type information puts them.
#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)
struct ns_common {
	unsigned int inum;
};
struct pid_namespace {
	struct ns_common ns;
};
struct upid {
	int nr;
	struct pid_namespace *ns;
};
struct pid {
	unsigned int level;
	struct upid numbers[1];
};
struct kernfs_node {
	u64 id;
};
struct cgroup {
	struct kernfs_node *kn;
};
struct cgroup_subsys_state {
	struct cgroup *cgroup;
};
struct css_set {
	struct cgroup_subsys_state *subsys[1];
};
struct inode {
	u64 i_ino;
};
struct file {
	struct inode *f_inode;
};
struct mm_struct {
	struct file *exe_file;
	u64 start_stack;
};
struct thread_struct {
#if defined(TARGET_amd64)
#define THREAD_POINTER fsbase
	u64 fsbase;
#else
#define THREAD_POINTER uw.tp_value
	struct {
		u64 tp_value;
	} uw;
#endif
};
struct cred {
	struct {
		u32 val;
	} uid;
};
struct task_struct {
	unsigned int flags;
	struct mm_struct *mm;
	int tgid;
	struct task_struct *group_leader;
	struct pid *thread_pid;
	u64 start_time;
	u64 self_exec_id;
	struct css_set *cgroups;
	const struct cred *real_cred;
	struct thread_struct thread;
};
struct perf_event {
	struct perf_event *parent;
	u64 bpf_cookie;
};
struct bpf_perf_event_data_kern {
	struct perf_event *event;
};
#pragma clang attribute pop
enum cgroup_subsys_id { perf_event_cgrp_id };

#define FIELD_OFFSET(type, field) __builtin_preserve_field_info(((type *)0)->field, 0)
#define TYPE_SIZE(type) __builtin_preserve_type_info(*(type *)0, 1)
#define ENUM_EXISTS(type, name) __builtin_preserve_enum_value(*(typeof(type) *)name, 0)
#define ENUM_VALUE(type, name) __builtin_preserve_enum_value(*(typeof(type) *)name, 1)

enum { PF_KTHREAD = 0x00200000, MAX_PID_NS_LEVEL = 32 };

// struct pt_regs as words, and the DWARF numbers of the registers.
#if defined(TARGET_amd64)
enum { ARM = false, PT_WORDS = 21, PT_PC = 16, PT_MODE = 17, PT_SP = 19 };
enum { REG_AX = 0, REG_BX = 3, REG_FP = 6, REG_SP = 7, REG_G = 14 /* Go's goroutine */ };
#define IN_USER_MODE(mode) ((mode) & 3)
#define IS_NARROW(mode) ((u16)(mode) == 0x23)
#elif defined(TARGET_arm64)
enum { ARM = true, PT_WORDS = 34, PT_PC = 32, PT_MODE = 33, PT_SP = 31 };
enum { REG_AX = 0, REG_BX = 30 /* the link register; see rule.BX */, REG_FP = 29, REG_SP = 31, REG_G = 28 };
#define IN_USER_MODE(mode) (((mode) & 0xf) == 0)
#define IS_NARROW(mode) (((mode) & 0x10) != 0)
#endif

struct bpf_perf_event_data {
	u64 regs[PT_WORDS];
	u64 sample_period;
};

struct bpf_raw_tracepoint_args {
	u64 args[2];
};

static void *(*const map_lookup_elem)(void *map, const void *key) = (void *)1;
static long (*const map_update_elem)(void *map, const void *key, const void *value, u64 flags) = (void *)2;
static u64 (*const ktime_get_ns)(void) = (void *)5;
static u64 (*const get_current_uid_gid)(void) = (void *)15;
static long (*const perf_event_output)(void *ctx, void *map, u64 index, void *data, u64 size) = (void *)25;
static long (*const get_stack)(void *ctx, void *dst, u32 size, u64 flags) = (void *)67;
static long (*const probe_read_user)(void *dst, u32 size, u64 address) = (void *)112;
static long (*const probe_read_kernel)(void *dst, u32 size, const void *address) = (void *)113;
static long (*const ringbuf_output)(void *map, void *data, u64 size, u64 flags) = (void *)130;
static struct task_struct *(*const get_current_task_btf)(void) = (void *)158;
static u64 (*const get_attach_cookie)(void *ctx) = (void *)174;
static void *(*const task_pt_regs)(struct task_struct *task) = (void *)175;
static long (*const loop)(u32 count, void *body, void *argument, u64 flags) = (void *)181;
