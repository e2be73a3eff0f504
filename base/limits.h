/* Limits on the size of untrusted input: [limits] in the configuration. */
#pragma once

#include <stdint.h>

/* Each field's config key is its name with dashes. Errors name that key. */
struct limits {
	uint64_t archive_size;
	uint64_t unpacked_size;
	uint64_t file_count;
	uint64_t path_depth;
	uint64_t index_size;
	uint64_t manifest_size;
	uint64_t yaml_depth;
	uint64_t yaml_nodes; /* after aliases are expanded */
	uint64_t redirects;
	uint64_t charts_per_manifest;
};

#define LIMITS_DEFAULT                                                        \
	{                                                                     \
		.archive_size = 100 << 20, .unpacked_size = 100 << 20,        \
		.file_count = 20000, .path_depth = 64, .index_size = 1 << 30, \
		.manifest_size = 4 << 20, .yaml_depth = 128,                  \
		.yaml_nodes = 1000000, .redirects = 9,                        \
		.charts_per_manifest = 256,                                   \
	}
