/*
 * Reads and writes git's pkt-line framing. Reads are unbuffered, so that the
 * rest of a stream can be relayed or given to another process.
 */
#pragma once

#include <glib.h>
#include <stdbool.h>

/* Ends an answer to a stateless-connect client. */
#define PKTLINE_RESPONSE_END "0002"

struct pktline_message {
	GString *raw;	  /* as it came, with the flush that ends it */
	GPtrArray *lines; /* char *, without their line ends */
};

/* Reads up to a flush. Returns NULL at the end of the input, or on nonsense. */
struct pktline_message *pktline_read(int fd);
void pktline_free(struct pktline_message *message);

/* Writes lines, and then a flush. */
bool pktline_write(int fd, const char *const *lines);

/* A line of the remote helpers' own protocol, without its end; or NULL. */
char *pktline_read_plain(int fd);

typedef struct pktline_message pktline_t;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(pktline_t, pktline_free)
