/* Answering a READ from a part of a file. */
#pragma once

#include <fuse_lowlevel.h>
#include <stdint.h>

struct extent {
	int fd;
	uint64_t start;
	uint64_t size;
};

/* The whole file, however long it is or becomes. */
struct extent extent_of_file(int fd);

/* Returns how many bytes were asked for within the extent. */
size_t extent_reply(struct extent extent, fuse_req_t req, size_t size,
		    off_t offset);
