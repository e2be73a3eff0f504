#include "fetch/worker/formats/go_buildinfo.h"

#include <elf.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#define SECTION_NAME ".go.buildinfo"
#define MAGIC "\xff Go buildinf:"

/* The header holds the magic, a pointer's size, flags, and two pointers. */
#define HEADER_SIZE 32
#define POINTER_SIZE_OFFSET 14
#define FLAGS_OFFSET 15
#define POINTERS_OFFSET 16
#define FLAG_INLINE 2 /* since Go 1.18, the strings follow the header */

#define MARKER_SIZE 16 /* before and after the list of modules */
#define MAX_LIST_SIZE (1 << 20)

/* A part of the file. A part that would lie outside the file is empty. */
struct span {
	const uint8_t *data;
	uint64_t size;
};

struct elf {
	struct span file;
	bool is_64_bit;
	bool is_big_endian;
};

static struct span slice(struct span whole, uint64_t offset, uint64_t size)
{
	if (offset >= whole.size || size > whole.size - offset)
		return (struct span){ 0 };
	return (struct span){ whole.data + offset, size };
}

static struct span skip(struct span whole, uint64_t count)
{
	return slice(whole, count, whole.size - count);
}

static bool starts_with(struct span span, const char *bytes, size_t size)
{
	return span.size >= size && memcmp(span.data, bytes, size) == 0;
}

/* Returns 0 if the number lies outside span. */
static uint64_t read_number(const struct elf *elf, struct span span,
			    uint64_t offset, unsigned size)
{
	struct span bytes = slice(span, offset, size);
	uint64_t number = 0;

	for (uint64_t i = 0; i < bytes.size; i++)
		number = number << 8 |
			 bytes.data[elf->is_big_endian ? i : size - 1 - i];
	return number;
}

#define READ_MEMBER(elf, span, type, member)           \
	read_number(elf, span, offsetof(type, member), \
		    sizeof((type){ 0 }.member))

/* Reads a member of the Ehdr, Phdr or Shdr that span starts with. */
#define FIELD(elf, span, type, member)                                   \
	((elf)->is_64_bit ? READ_MEMBER(elf, span, Elf64_##type, member) \
			  : READ_MEMBER(elf, span, Elf32_##type, member))

/* A damaged file may claim more headers than it has room for. */
static uint64_t section_count(const struct elf *elf)
{
	uint64_t count = FIELD(elf, elf->file, Ehdr, e_shnum);

	return MIN(count, elf->file.size / sizeof(Elf32_Shdr));
}

static uint64_t segment_count(const struct elf *elf)
{
	uint64_t count = FIELD(elf, elf->file, Ehdr, e_phnum);

	return MIN(count, elf->file.size / sizeof(Elf32_Phdr));
}

static struct span section_header(const struct elf *elf, uint64_t index)
{
	struct span table =
		skip(elf->file, FIELD(elf, elf->file, Ehdr, e_shoff));

	return skip(table, index * FIELD(elf, elf->file, Ehdr, e_shentsize));
}

static struct span section_data(const struct elf *elf, struct span header)
{
	return slice(elf->file, FIELD(elf, header, Shdr, sh_offset),
		     FIELD(elf, header, Shdr, sh_size));
}

static struct span segment_header(const struct elf *elf, uint64_t index)
{
	struct span table =
		skip(elf->file, FIELD(elf, elf->file, Ehdr, e_phoff));

	return skip(table, index * FIELD(elf, elf->file, Ehdr, e_phentsize));
}

/* Empty unless the segment is loaded into memory. */
static struct span segment_data(const struct elf *elf, struct span header)
{
	if (FIELD(elf, header, Phdr, p_type) != PT_LOAD)
		return (struct span){ 0 };
	return slice(elf->file, FIELD(elf, header, Phdr, p_offset),
		     FIELD(elf, header, Phdr, p_filesz));
}

static struct span find_in_sections(const struct elf *elf, uint64_t count)
{
	uint64_t names_index = FIELD(elf, elf->file, Ehdr, e_shstrndx);
	struct span names = section_data(elf, section_header(elf, names_index));

	for (uint64_t i = 0; i < count; i++) {
		struct span header = section_header(elf, i);
		if (starts_with(skip(names, FIELD(elf, header, Shdr, sh_name)),
				SECTION_NAME, sizeof(SECTION_NAME)))
			return section_data(elf, header);
	}
	return (struct span){ 0 };
}

/* Like Go's own reader, this searches only the first writable segment. */
static struct span find_in_segments(const struct elf *elf)
{
	for (uint64_t i = 0; i < segment_count(elf); i++) {
		struct span header = segment_header(elf, i);
		struct span data = segment_data(elf, header);
		if (!data.size || !(FIELD(elf, header, Phdr, p_flags) & PF_W))
			continue;

		const uint8_t *found =
			memmem(data.data, data.size, MAGIC, strlen(MAGIC));
		return skip(data,
			    found ? (uint64_t)(found - data.data) : data.size);
	}
	return (struct span){ 0 };
}

/* What the program finds from a virtual address to the end of its segment. */
static struct span at_address(const struct elf *elf, uint64_t address)
{
	for (uint64_t i = 0; i < segment_count(elf); i++) {
		struct span header = segment_header(elf, i);
		struct span data = segment_data(elf, header);
		uint64_t start = FIELD(elf, header, Phdr, p_vaddr);
		if (address >= start && address - start < data.size)
			return skip(data, address - start);
	}
	return (struct span){ 0 };
}

/* Takes a varint, and a string of that length, from the start of *rest. */
static struct span take_string(struct span *rest)
{
	uint64_t length = 0;

	for (unsigned shift = 0; shift < 64 && rest->size > 0; shift += 7) {
		uint8_t byte = rest->data[0];
		*rest = skip(*rest, 1);
		length |= (uint64_t)(byte & 0x7f) << shift;
		if (byte < 0x80)
			break;
	}

	struct span string = slice(*rest, 0, length);
	*rest = skip(*rest, length);
	return string;
}

/* The header leads to two strings: Go's version, and the list of modules. */
static struct span find_module_list(const struct elf *elf, struct span header)
{
	if (header.data[FLAGS_OFFSET] & FLAG_INLINE) {
		struct span rest = skip(header, HEADER_SIZE);
		take_string(&rest);
		return take_string(&rest);
	}

	/* A Go string is a pointer and a length. */
	unsigned size = header.data[POINTER_SIZE_OFFSET] == 4 ? 4 : 8;
	struct span string = at_address(
		elf, read_number(elf, header, POINTERS_OFFSET + size, size));
	return slice(at_address(elf, read_number(elf, string, 0, size)), 0,
		     read_number(elf, string, size, size));
}

static void module_free(void *data)
{
	struct go_module *module = data;

	g_free(module->path);
	g_free(module->version);
	g_free(module);
}

static void read_line(struct go_buildinfo *info, const char *line)
{
	g_auto(GStrv) fields = g_strsplit(line, "\t", 4);
	if (g_strv_length(fields) < 2)
		return;

	if (g_str_equal(fields[0], "path") && !info->package) {
		info->package = g_strdup(fields[1]);
	} else if (g_str_equal(fields[0], "mod") && !info->main_module) {
		info->main_module = g_strdup(fields[1]);
	} else if (g_str_equal(fields[0], "dep")) {
		struct go_module *module = g_new(struct go_module, 1);
		module->path = g_strdup(fields[1]);
		module->version = g_strdup(fields[2] ?: "");
		g_ptr_array_add(info->dependencies, module);
	}
}

static struct go_buildinfo *read_module_list(struct span list)
{
	if (list.size <= 2 * (uint64_t)MARKER_SIZE || list.size > MAX_LIST_SIZE)
		return NULL;

	g_autofree char *text =
		g_strndup((const char *)list.data + MARKER_SIZE,
			  list.size - 2 * (uint64_t)MARKER_SIZE);
	g_auto(GStrv) lines = g_strsplit(text, "\n", -1);
	struct go_buildinfo *info = g_new0(struct go_buildinfo, 1);

	info->dependencies = g_ptr_array_new_with_free_func(module_free);
	for (char **line = lines; *line; line++)
		read_line(info, *line);
	info->package = info->package ?: g_strdup("");
	info->main_module = info->main_module ?: g_strdup("");
	return info;
}

struct go_buildinfo *go_buildinfo_parse(GBytes *executable)
{
	struct span file = { g_bytes_get_data(executable, NULL),
			     g_bytes_get_size(executable) };
	if (file.size < EI_NIDENT || !starts_with(file, ELFMAG, SELFMAG))
		return NULL;

	const struct elf elf = {
		.file = file,
		.is_64_bit = file.data[EI_CLASS] == ELFCLASS64,
		.is_big_endian = file.data[EI_DATA] == ELFDATA2MSB,
	};
	uint64_t sections = section_count(&elf);
	struct span header = sections > 0 ? find_in_sections(&elf, sections)
					  : find_in_segments(&elf);
	if (header.size < HEADER_SIZE ||
	    !starts_with(header, MAGIC, strlen(MAGIC)))
		return NULL;
	return read_module_list(find_module_list(&elf, header));
}

void go_buildinfo_free(struct go_buildinfo *info)
{
	if (!info)
		return;
	g_free(info->package);
	g_free(info->main_module);
	g_ptr_array_unref(info->dependencies);
	g_free(info);
}
