/*
 * The entry point of the tarball's chartfs, which lets it run from any path.
 *
 * A program names its dynamic loader by an absolute path, and the loader must
 * match the C library. This program names none, so the kernel starts it here.
 * The code then does what the kernel would have done with the loader in ../lib:
 * it maps the loader, describes both in the auxiliary vector, and jumps to it.
 *
 * A wrapper that ran the loader would make /proc/self/exe name the loader.
 * chartfs starts its workers from that path, and a mount identifies its callers
 * by it.
 *
 * Nothing is relocated yet. So this file may call no library function, and may
 * have no initialised variable that holds a pointer.
 */
#include <elf.h>
#include <fcntl.h>
#include <limits.h>
#include <stdbool.h>
#include <stddef.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#define EXIT_CANNOT_START 127
#define MAX_SEGMENTS 32

/* --- What depends on the processor --- */

#if defined(__x86_64__)

#define LOADER "../lib/ld-linux-x86-64.so.2"

__asm__(".text\n"
	".globl relocatable_start\n"
	"relocatable_start:\n"
	"	mov %rsp, %rdi\n"
	"	call prepare_loader\n"
	"	jmp *%rax\n");

static long system_call(long number, long a, long b, long c, long d, long e,
			long f)
{
	register long r10 __asm__("r10") = d;
	register long r8 __asm__("r8") = e;
	register long r9 __asm__("r9") = f;

	__asm__ volatile("syscall"
			 : "+a"(number)
			 : "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8), "r"(r9)
			 : "rcx", "r11", "memory");
	return number;
}

#elif defined(__aarch64__)

#define LOADER "../lib/ld-linux-aarch64.so.1"

__asm__(".text\n"
	".balign 4\n"
	".globl relocatable_start\n"
	"relocatable_start:\n"
	"	mov x0, sp\n"
	"	bl prepare_loader\n"
	"	br x0\n");

static long system_call(long number, long a, long b, long c, long d, long e,
			long f)
{
	register long x8 __asm__("x8") = number;
	register long x0 __asm__("x0") = a;
	register long x1 __asm__("x1") = b;
	register long x2 __asm__("x2") = c;
	register long x3 __asm__("x3") = d;
	register long x4 __asm__("x4") = e;
	register long x5 __asm__("x5") = f;

	__asm__ volatile("svc 0"
			 : "+r"(x0)
			 : "r"(x8), "r"(x1), "r"(x2), "r"(x3), "r"(x4), "r"(x5)
			 : "memory");
	return x0;
}

#else
#error "the tarball can be built only for x86-64 and AArch64"
#endif

/* Takes the stack that the kernel made. Returns the loader's entry point. */
long prepare_loader(long *stack);

/* Hidden symbols are reached without a relocation. */
#pragma GCC visibility push(hidden)
extern const Elf64_Ehdr program_header __asm__("__ehdr_start");
extern void program_start(void) __asm__("_start");
#pragma GCC visibility pop

/* The loader goes on using both for as long as the process lives. */
static char loader_path[PATH_MAX + sizeof(LOADER)];
static Elf64_Phdr program_segments[MAX_SEGMENTS + 2];

static void print(const char *text)
{
	long length = 0;

	while (text[length])
		length++;
	system_call(SYS_write, STDERR_FILENO, (long)text, length, 0, 0, 0);
}

static _Noreturn void die(const char *first, const char *second)
{
	print("chartfs: ");
	print(first);
	print(second);
	print("\n");
	for (;;)
		system_call(SYS_exit_group, EXIT_CANNOT_START, 0, 0, 0, 0, 0);
}

/* --- Mapping the loader --- */

static void find_loader(void)
{
	long end = system_call(SYS_readlinkat, AT_FDCWD, (long)"/proc/self/exe",
			       (long)loader_path, PATH_MAX, 0, 0);
	if (end <= 0 || end == PATH_MAX)
		die("cannot read /proc/self/exe; ", "is /proc mounted?");

	while (end > 0 && loader_path[end - 1] != '/')
		end--;
	for (size_t i = 0; i < sizeof(LOADER); i++)
		loader_path[end + i] = LOADER[i];
}

static bool read_at(long fd, void *buffer, size_t size, size_t offset)
{
	return system_call(SYS_pread64, fd, (long)buffer, (long)size,
			   (long)offset, 0, 0) == (long)size;
}

/* Maps zeros if fd is -1, and anywhere if address is 0. */
static char *map(char *address, size_t size, int protection, long fd,
		 size_t offset)
{
	int flags = MAP_PRIVATE | (address ? MAP_FIXED : 0) |
		    (fd < 0 ? MAP_ANONYMOUS : 0);
	long result = system_call(SYS_mmap, (long)address, (long)size,
				  protection, flags, fd, (long)offset);

	if (result < 0)
		die("cannot map ", loader_path);
	return (char *)result;
}

static void map_segment(char *base, const Elf64_Phdr *segment, long fd,
			size_t page_size)
{
	int protection = (segment->p_flags & PF_R ? PROT_READ : 0) |
			 (segment->p_flags & PF_W ? PROT_WRITE : 0) |
			 (segment->p_flags & PF_X ? PROT_EXEC : 0);
	size_t padding = segment->p_vaddr % page_size;
	size_t file_size = padding + segment->p_filesz;
	char *start = base + segment->p_vaddr - padding;

	/* What lies past the part that is in the file must read as zeros. */
	bool has_zeros = segment->p_memsz > segment->p_filesz;
	if (has_zeros)
		map(start, padding + segment->p_memsz, protection, -1, 0);
	map(start, file_size, protection, fd, segment->p_offset - padding);
	for (size_t i = file_size; has_zeros && i % page_size != 0; i++)
		start[i] = 0;
}

/* Returns the address of the loader, which begins with its ELF header. */
static const Elf64_Ehdr *map_loader(size_t page_size)
{
	static Elf64_Ehdr header;
	static Elf64_Phdr segments[MAX_SEGMENTS];
	long fd = system_call(SYS_openat, AT_FDCWD, (long)loader_path,
			      O_RDONLY | O_CLOEXEC, 0, 0, 0);

	if (fd < 0)
		die("bin/ must stay beside the tarball's lib/: cannot open ",
		    loader_path);
	if (!read_at(fd, &header, sizeof(header), 0) ||
	    header.e_machine != program_header.e_machine ||
	    header.e_phnum > MAX_SEGMENTS ||
	    !read_at(fd, segments, header.e_phnum * sizeof(*segments),
		     header.e_phoff))
		die(loader_path, " is damaged");

	/* Loadable segments are sorted by address. */
	size_t size = 0;
	for (int i = 0; i < header.e_phnum; i++)
		if (segments[i].p_type == PT_LOAD)
			size = segments[i].p_vaddr + segments[i].p_memsz;

	char *base = map(NULL, size, PROT_NONE, -1, 0);
	for (int i = 0; i < header.e_phnum; i++)
		if (segments[i].p_type == PT_LOAD)
			map_segment(base, &segments[i], fd, page_size);
	system_call(SYS_close, fd, 0, 0, 0, 0, 0);
	return (const Elf64_Ehdr *)base;
}

/* --- Describing the program to the loader --- */

static void describe(Elf64_Phdr *segment, Elf64_Word type, const void *start,
		     size_t size)
{
	segment->p_type = type;
	segment->p_flags = PF_R;
	segment->p_vaddr = (Elf64_Addr)start - (Elf64_Addr)&program_header;
	segment->p_memsz = size;
}

/*
 * Copies the program's segment table, and adds the two entries that the linker
 * leaves out of a program with no loader. The loader computes the program's
 * address from the first, and takes its own name from the second.
 */
static size_t list_segments(void)
{
	const Elf64_Phdr *original =
		(const void *)((const char *)&program_header +
			       program_header.e_phoff);
	size_t count = 2;

	if (program_header.e_phnum > MAX_SEGMENTS)
		die("this program ", "has too many segments");
	for (int i = 0; i < program_header.e_phnum; i++)
		if (original[i].p_type != PT_PHDR)
			program_segments[count++] = original[i];

	describe(&program_segments[0], PT_PHDR, program_segments,
		 count * sizeof(Elf64_Phdr));
	describe(&program_segments[1], PT_INTERP, loader_path,
		 sizeof(loader_path));
	return count;
}

/* The stack holds argc, argv, the environment and the auxiliary vector. */
static uint64_t *auxiliary_value(long *stack, uint64_t type)
{
	long *next = stack + 1 + stack[0] + 1;

	while (*next)
		next++;
	for (Elf64_auxv_t *entry = (Elf64_auxv_t *)(next + 1);
	     entry->a_type != AT_NULL; entry++)
		if (entry->a_type == type)
			return &entry->a_un.a_val;
	die("the kernel's auxiliary vector ", "is incomplete");
}

long prepare_loader(long *stack)
{
	find_loader();
	const Elf64_Ehdr *loader =
		map_loader(*auxiliary_value(stack, AT_PAGESZ));

	*auxiliary_value(stack, AT_BASE) = (uint64_t)loader;
	*auxiliary_value(stack, AT_ENTRY) = (uint64_t)program_start;
	*auxiliary_value(stack, AT_PHDR) = (uint64_t)program_segments;
	*auxiliary_value(stack, AT_PHNUM) = list_segments();
	return (long)loader + (long)loader->e_entry;
}
