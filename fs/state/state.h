/*
 * What a mount keeps outside its filesystem process, so that another process
 * can take that one's place unseen: the records (record.h), and descriptors
 * that belong to some of them. The supervisor holds the state, and never looks
 * inside it. Only one filesystem process may use a state at a time.
 */
#pragma once

#include <glib.h>
#include <stdbool.h>

struct state;

/* The supervisor's side. */

struct state *state_new(GError **error);
void state_free(struct state *state);

/* Whenever this becomes readable, call state_collect(). */
int state_fd(const struct state *state);

/* Never blocks. Also call it before starting a filesystem process. */
void state_collect(struct state *state);

/*
 * These pass a state to another supervisor, over a SOCK_SEQPACKET socket whose
 * own timeouts apply. No filesystem process may be running. The sender's state
 * stays usable. The receiver fails if it does not know the format.
 */
bool state_send(struct state *state, int socket, GError **error);
struct state *state_receive(int socket, GError **error);

/* The side of the filesystem process, which has inherited the state. */

/* Lets the process read and write records. */
bool state_attach(struct state *state, GError **error);

/*
 * The text of the config that is in force, since its file may have changed.
 * It is NULL until one is kept, and stays behind in a takeover. Take it once.
 */
GBytes *state_take_config(struct state *state);
void state_keep_config(struct state *state, GBytes *text);

/* The tables have been rebuilt. Drops what none of them has taken. */
void state_end_restore(struct state *state);

/* Leaves the records as they are, so that the tables can be freed. */
void state_freeze(void);

/* After that, and once no table is left. */
void state_detach(void);
