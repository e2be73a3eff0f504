#include "fs/fuse/extent.h"

#include <glib.h>

struct extent extent_of_file(int fd)
{
	return (struct extent){ .fd = fd, .size = INT64_MAX };
}

size_t extent_reply(struct extent extent, fuse_req_t req, size_t size,
		    off_t offset)
{
	uint64_t skipped = MIN((uint64_t)offset, extent.size);
	size_t wanted = MIN(size, extent.size - skipped);
	struct fuse_bufvec source = FUSE_BUFVEC_INIT(wanted);

	source.buf[0].flags =
		FUSE_BUF_IS_FD | FUSE_BUF_FD_SEEK | FUSE_BUF_FD_RETRY;
	source.buf[0].fd = extent.fd;
	source.buf[0].pos = (off_t)(extent.start + skipped);
	fuse_reply_data(req, &source, FUSE_BUF_NO_SPLICE);
	return wanted;
}
