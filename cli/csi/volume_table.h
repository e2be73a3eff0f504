/*
 * The volumes of this node. Work on one volume waits for other work on it, and
 * never for another volume. Any thread may publish, unpublish and visit; the
 * rest is for the driver's main thread.
 */
#pragma once

#include "cli/csi/volume.h"

struct volume_table;

/* Borrows settings. The table starts empty and paused. */
struct volume_table *volume_table_new(const struct driver_settings *settings,
				      GError **error);

/* Unmounts what this driver still serves. The volumes stay published. */
void volume_table_free(struct volume_table *table);

/*
 * Finds the published volumes, and serves each. Returns false if it has failed
 * to take over a live mount. Logs its errors.
 */
bool volume_table_resume(struct volume_table *table);

/* Waits for repairs, and starts no more: another driver is taking over. */
void volume_table_pause(struct volume_table *table);

/* Call it often. Notes which mounts have ended, and starts their repair. */
void volume_table_tend(struct volume_table *table);

/* Whether it has any volume; or while it is paused, still serves one. */
bool volume_table_is_needed(struct volume_table *table);

/*
 * Repeating it brings the Secret up to date. Sets CHARTFS_ERROR_DENIED if the
 * key is published for another owner.
 */
bool volume_table_publish(struct volume_table *table, const char *key,
			  const struct volume_owner *owner,
			  const struct secret *secret, GError **error);
bool volume_table_unpublish(struct volume_table *table, const char *key,
			    GError **error);

/* Visits the volumes, with the table locked, unless it is paused. */
typedef void volume_visitor(const struct volume *volume, void *data);
void volume_table_visit(struct volume_table *table, volume_visitor *visit,
			void *data);
