/* Reads the modules from small ELF files, and tells programs apart by them. */
#include "fetch/worker/program_kind.h"

#include <elf.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#define MARKER "0123456789abcdef"
#define NAMES "\0.go.buildinfo"
#define HELM_LIST                           \
	"path\thelm.sh/helm/v3/cmd/helm\n"  \
	"mod\thelm.sh/helm/v3\t(devel)\t\n" \
	"dep\texample.com/a\tv1.2.3\th1:x\n=>\texample.com/b\tv2\th1:y\n"

/* Where the parts of a test's file lie. One segment maps all of it. */
enum {
	AT_SEGMENT = 64,
	AT_SECTIONS = 128,
	AT_NAMES = 256,
	AT_STRING = 272,
	AT_HEADER = 288,
	AT_LIST = 325,
	LOAD_ADDRESS = 0x400000,
};

enum variant {
	IS_32_BIT = 1,
	IS_BIG_ENDIAN = 2,
	HAS_POINTERS = 4, /* as before Go 1.18 */
	HAS_NO_SECTIONS = 8,
	VARIANT_COUNT = 16,
};

struct image {
	uint8_t bytes[1024];
	unsigned variant;
};

static void put(struct image *image, size_t at, size_t size, uint64_t value)
{
	for (size_t i = 0; i < size; i++, value >>= 8)
		image->bytes[at + (image->variant & IS_BIG_ENDIAN ? size - 1 - i
								  : i)] = value;
}

#define PUT_MEMBER(image, at, type, member, value)                            \
	put(image, (at) + offsetof(type, member), sizeof((type){ 0 }.member), \
	    value)
#define PUT(image, at, type, member, value)                           \
	((image)->variant & IS_32_BIT                                 \
		 ? PUT_MEMBER(image, at, Elf32_##type, member, value) \
		 : PUT_MEMBER(image, at, Elf64_##type, member, value))

static void put_tables(struct image *image, size_t size)
{
	memcpy(image->bytes, ELFMAG, SELFMAG);
	image->bytes[EI_CLASS] =
		image->variant & IS_32_BIT ? ELFCLASS32 : ELFCLASS64;
	image->bytes[EI_DATA] =
		image->variant & IS_BIG_ENDIAN ? ELFDATA2MSB : ELFDATA2LSB;

	PUT(image, 0, Ehdr, e_phoff, AT_SEGMENT);
	PUT(image, 0, Ehdr, e_phnum, 1);
	PUT(image, AT_SEGMENT, Phdr, p_type, PT_LOAD);
	PUT(image, AT_SEGMENT, Phdr, p_flags, PF_R | PF_W);
	PUT(image, AT_SEGMENT, Phdr, p_vaddr, LOAD_ADDRESS);
	PUT(image, AT_SEGMENT, Phdr, p_filesz, size);
	if (image->variant & HAS_NO_SECTIONS)
		return;

	size_t second = AT_SECTIONS + sizeof(Elf64_Shdr);
	PUT(image, 0, Ehdr, e_shoff, AT_SECTIONS);
	PUT(image, 0, Ehdr, e_shentsize, sizeof(Elf64_Shdr));
	PUT(image, 0, Ehdr, e_shnum, 2);
	PUT(image, AT_SECTIONS, Shdr, sh_offset, AT_NAMES);
	PUT(image, AT_SECTIONS, Shdr, sh_size, sizeof(NAMES));
	PUT(image, second, Shdr, sh_name, 1);
	PUT(image, second, Shdr, sh_offset, AT_HEADER);
	PUT(image, second, Shdr, sh_size, size - AT_HEADER);
	memcpy(image->bytes + AT_NAMES, NAMES, sizeof(NAMES));
}

static GBytes *executable(const char *modules, unsigned variant)
{
	struct image image = { .variant = variant };
	g_autofree char *list = g_strconcat(MARKER, modules, MARKER, NULL);
	size_t length = strlen(list);
	size_t pointer = variant & IS_32_BIT ? 4 : 8;
	uint8_t *header = image.bytes + AT_HEADER;

	put_tables(&image, AT_LIST + length);
	memcpy(header, "\xff Go buildinf:", 15);
	memcpy(image.bytes + AT_LIST, list, length + 1);
	header[14] = pointer;
	if (variant & HAS_POINTERS) {
		put(&image, AT_HEADER + 16 + pointer, pointer,
		    LOAD_ADDRESS + AT_STRING);
		put(&image, AT_STRING, pointer, LOAD_ADDRESS + AT_LIST);
		put(&image, AT_STRING + pointer, pointer, length);
	} else {
		const uint8_t strings[] = { 2, 'g', 'o', length | 0x80,
					    length >> 7 };
		header[15] = 2;
		memcpy(header + 32, strings, sizeof(strings));
	}
	return g_bytes_new(image.bytes, AT_LIST + length);
}

static void test_every_layout(void)
{
	for (unsigned variant = 0; variant < VARIANT_COUNT; variant++) {
		g_autoptr(GBytes) file = executable(HELM_LIST, variant);
		g_autoptr(go_buildinfo_t) info = go_buildinfo_parse(file);

		g_assert_nonnull(info);
		g_assert_cmpstr(info->package, ==, "helm.sh/helm/v3/cmd/helm");
		g_assert_cmpstr(info->main_module, ==, "helm.sh/helm/v3");
		g_assert_cmpuint(info->dependencies->len, ==, 1);

		const struct go_module *module = info->dependencies->pdata[0];
		g_assert_cmpstr(module->path, ==, "example.com/a");
		g_assert_cmpstr(module->version, ==, "v1.2.3");
	}
}

/* Each copy has its exact size, so that ASan sees a read past the end. */
static void test_damaged_files(void)
{
	for (unsigned variant = 0; variant < VARIANT_COUNT; variant++) {
		g_autoptr(GBytes) file = executable(HELM_LIST, variant);
		size_t size;
		const uint8_t *data = g_bytes_get_data(file, &size);

		for (size_t i = 0; i < size; i++) {
			g_autoptr(GBytes) cut = g_bytes_new(data, i);
			g_assert_null(go_buildinfo_parse(cut));

			uint8_t *copy = g_memdup2(data, size);
			copy[i] ^= 0xff;
			g_autoptr(GBytes) changed =
				g_bytes_new_take(copy, size);
			g_autoptr(go_buildinfo_t) info =
				go_buildinfo_parse(changed);
			if (i < SELFMAG ||
			    (i >= AT_HEADER && i < AT_HEADER + 14))
				g_assert_null(info);
		}
	}
}

/* This file holds the magic, as a string, and must not pass for Go. */
static void test_a_c_program(void)
{
	g_autoptr(GMappedFile) self =
		g_mapped_file_new("/proc/self/exe", false, NULL);
	g_autoptr(GBytes) file = g_mapped_file_get_bytes(self);

	g_assert_null(go_buildinfo_parse(file));
	g_assert_cmpint(program_kind_of(NULL), ==, PROGRAM_NO_MODULES);
}

static void test_kinds(void)
{
	static const struct {
		const char *modules;
		enum program_kind kind;
	} cases[] = {
		{ HELM_LIST, PROGRAM_HELM },
		{ "mod\tk8s.io/helm\tv2\n", PROGRAM_HELM },
		{ "path\thelm.sh/helm/v3/cmd/helm\n", PROGRAM_HELM },
		{ "path\tcommand-line-arguments\ndep\thelm.sh/helm/v4\t(devel)\n",
		  PROGRAM_HELM },
		{ "path\tx.io/fork/cmd/helm\nmod\tx.io/fork\tv1\n",
		  PROGRAM_HELM },
		{ "path\tcommand-line-arguments\ndep\thelm.sh/helm/v4\tv4.2.0\n",
		  PROGRAM_EMBEDS_HELM },
		{ "mod\tx.io/scan\tv1\ndep\thelm.sh/helm/v3\t(devel)\n",
		  PROGRAM_EMBEDS_HELM },
		{ "mod\tgithub.com/argoproj/argo-cd/v3\t(devel)\ndep\thelm.sh/helm/v3\tv3\n",
		  PROGRAM_ARGOCD },
		{ "mod\tx.io/a\tv1\ndep\tgithub.com/argoproj/argo-cd/v2\tv2\n",
		  PROGRAM_OTHER },
		{ "mod\thelm.sh/helmet\tv1\n", PROGRAM_OTHER },
		{ "dep\nmod\n", PROGRAM_OTHER },
	};

	for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
		g_autoptr(GBytes) file = executable(cases[i].modules, 0);
		g_autoptr(go_buildinfo_t) info = go_buildinfo_parse(file);

		if (program_kind_of(info) != cases[i].kind)
			g_test_fail_printf("case %zu", i);
	}
}

int main(int argc, char **argv)
{
	g_test_init(&argc, &argv, NULL);
	g_test_add_func("/go-buildinfo/layouts", test_every_layout);
	g_test_add_func("/go-buildinfo/damaged", test_damaged_files);
	g_test_add_func("/go-buildinfo/c-program", test_a_c_program);
	g_test_add_func("/go-buildinfo/kinds", test_kinds);
	return g_test_run();
}
