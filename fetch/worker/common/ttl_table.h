/* A small table of strings that expire. Safe from any thread. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* The table lasts as long as the process. */
struct ttl_table *ttl_table_new(void);

/* A copy of the value, or NULL if there is none or its time is up. */
char *ttl_table_get(struct ttl_table *table, const char *key);

/* Copies both strings. lifetime is in microseconds. */
void ttl_table_put(struct ttl_table *table, const char *key, const char *value,
		   int64_t lifetime);

/* The same, unless key has a value. Returns whether it had none. */
bool ttl_table_add(struct ttl_table *table, const char *key, const char *value,
		   int64_t lifetime);

/*
 * Lets one thread at a time work out the value of key. Waits for the others,
 * and returns false at the deadline.
 */
bool ttl_table_claim(struct ttl_table *table, const char *key,
		     int64_t deadline);
void ttl_table_release(struct ttl_table *table, const char *key);
