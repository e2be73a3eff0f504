/* Bounds on what strangers can make chartfs read; [limits] in the config. */
#pragma once

#include <stdint.h>

/* An error for passing one names its key, which is the field with dashes. */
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
