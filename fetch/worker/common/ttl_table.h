/* A small table of strings that expire. Safe from any thread. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct memo *memo_new(void);
void memo_free(struct memo *memo);

/* A copy of the value, or NULL if there is none or its time is up. */
char *memo_get(struct memo *memo, const char *key);

/* Copies both strings. lifetime is in microseconds. */
void memo_put(struct memo *memo, const char *key, const char *value,
	      int64_t lifetime);

/*
 * Lets one thread at a time work out the value of key. Waits for the others,
 * and returns false at the deadline.
 */
bool memo_claim(struct memo *memo, const char *key, int64_t deadline);
void memo_release(struct memo *memo, const char *key);
