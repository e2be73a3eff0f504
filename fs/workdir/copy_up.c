#include "fs/workdir/copy_up.h"

#include "base/dirtree.h"
#include "base/guard.h"
#include "base/log.h"
#include "fetch/client/fsuid.h"
#include "fs/fuse/journal.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

/* Writes what node shows as name in directory. */
typedef bool writer(const struct node *node, int directory, const char *name);

static bool refuse(int code)
{
	errno = code;
	return false;
}

/* Makes node stand for the file that now has its name. */
static bool adopt(struct workdir *workdir, struct node *parent,
		  const char *name, struct node *node)
{
	struct stat st;

	projected_file_note_copy_up(node->projected);
	struct node *found =
		backing_lookup(workdir->backing, parent, name, &st);
	if (found)
		nodes_forget(workdir->nodes, found, 1);
	workdir_expire(workdir, node);
	return node->real || refuse(ESTALE);
}

static void adopt_members(struct workdir *workdir, struct node *directory,
			  const struct chart_entry *entry)
{
	for (unsigned i = 0; entry->children && i < entry->children->len; i++) {
		const struct chart_entry *child = entry->children->pdata[i];
		struct node *node =
			nodes_child(workdir->nodes, directory, child->name);
		if (!node)
			continue;

		if (!node->real && adopt(workdir, directory, child->name, node))
			adopt_members(workdir, node, child);
		nodes_unref(workdir->nodes, node);
	}
}

static bool write_projected_parent(const struct node *node, int directory,
				   const char *name)
{
	const struct stat *status = &node->projected->status;
	g_auto(fsuid_t) as_owner G_GNUC_UNUSED =
		fsuid_create_as(status->st_uid, status->st_gid, 0);

	return mkdirat(directory, name, status->st_mode & ALLPERMS) == 0 ||
	       errno == EEXIST;
}

static bool write_chart(const struct node *node, int directory,
			const char *name)
{
	const struct stat *status = &node->projected->status;
	g_auto(content_t) content = projected_file_content(node->projected);
	if (!content.entry)
		return refuse(ESTALE);

	g_auto(fsuid_t) as_owner G_GNUC_UNUSED =
		fsuid_create_as(status->st_uid, status->st_gid, 022);
	g_autofree char *temp = g_strdup_printf(
		".chartfs-%" G_GINT64_MODIFIER "x", (uint64_t)status->st_ino);
	g_autoptr(GError) error = NULL;

	/* A crash may have left it half written, or already renamed. */
	dirtree_remove(directory, temp);
	if (journal_is_replay() &&
	    faccessat(directory, name, F_OK, AT_SYMLINK_NOFOLLOW) == 0)
		return true;
	if (chart_write(content.chart, content.entry, directory, temp,
			&error) &&
	    renameat(directory, temp, directory, name) == 0)
		return true;

	int cause = errno;
	log_warning("cannot write out %s: %s", name,
		    error ? error->message : g_strerror(cause));
	dirtree_remove(directory, temp);
	return refuse(cause == ENOTEMPTY ? ESTALE : cause);
}

static bool write_into(struct workdir *workdir, struct node *parent,
		       const char *name, struct node *node, writer *write)
{
	autoborrowed directory = backing_borrow(workdir->backing, parent);

	/* A lookup may find the file before adopt() does. */
	projected_file_note_copy_up(node->projected);
	if (directory.fd < 0 || !write(node, directory.fd, name))
		return false;

	/* The kernel has not seen the parent change. */
	parent->content_stamp = 0;
	workdir_expire(workdir, parent);
	return adopt(workdir, parent, name, node);
}

static bool copy_up_locked(struct workdir *workdir, struct node *node)
{
	if (node->real)
		return true;

	g_autofree char *name = NULL;
	struct node *parent = nodes_parent(workdir->nodes, node, &name);
	if (!parent)
		return refuse(ESTALE);

	bool success = copy_up_locked(workdir, parent);
	if (success && node->projected->kind == PROJECTED_MEMBER) {
		success = node->real || adopt(workdir, parent, name, node);
	} else if (success && node->projected->kind == PROJECTED_CHART) {
		g_auto(content_t) content =
			projected_file_content(node->projected);

		success = write_into(workdir, parent, name, node, write_chart);
		if (success && content.entry)
			adopt_members(workdir, node, content.entry);
	} else if (success) {
		success = write_into(workdir, parent, name, node,
				     write_projected_parent);
	}

	int cause = errno;
	nodes_unref(workdir->nodes, parent);
	return success || refuse(cause);
}

bool copy_up_chart(struct workdir *workdir, struct node *directory)
{
	guard(&workdir->copy_up_lock);
	return copy_up_locked(workdir, directory);
}

bool copy_up_parent(struct workdir *workdir, struct node *directory)
{
	if (directory->real)
		return true;
	if (projected_file_is_in_chart(directory->projected))
		return refuse(EROFS);

	guard(&workdir->copy_up_lock);
	return copy_up_locked(workdir, directory);
}
