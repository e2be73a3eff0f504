/* Which names are projected: the answers to LOOKUP and the GETATTR after it. */
#include "fs/projection/private.h"

#include "base/path.h"

#include <errno.h>
#include <string.h>

static struct projected_file *find_archive(struct projection *self,
					   const struct caller *caller,
					   const char *path,
					   const struct place *place)
{
	g_autofree char *directory = path_parent(path);
	g_autofree char *chart = projection_chart_of(directory);
	if (!chart)
		return NULL;

	g_autoptr(GPtrArray) slots =
		helm_projection_slots(self->helm, caller, chart, place->name);
	struct projected_file *projected = NULL;
	for (unsigned i = 0; i < slots->len && !projected; i++)
		projected = projected_file_new_archive(place, slots->pdata[i]);
	return projected;
}

static bool is_projected_parent(struct projection *self,
				const struct caller *caller, const char *path)
{
	if (kustomize_projection_leads_on(&self->kustomize, caller, path))
		return true;

	g_autofree char *chart = projection_chart_of(path);
	g_autoptr(GPtrArray) slots =
		chart ? helm_projection_slots(self->helm, caller, chart, "")
		      : NULL;
	return slots && slots->len > 0;
}

static struct projected_file *find(struct projection *self,
				   const struct caller *caller,
				   struct node *parent, const char *path,
				   const struct place *place, bool *final)
{
	if (strcmp(place->name, PROJECTED_IGNORE_NAME) == 0)
		return !parent->real && parent->projected->shows_ignore
			       ? projected_file_new_ignore(place)
			       : NULL;

	/* A blind caller sees archives as long as it sees their charts/. */
	g_autofree char *directory = path_parent(path);
	bool is_archive = g_str_has_suffix(path, ".tgz");
	if (!blind_builds_allow(self->blind, caller,
				is_archive ? directory : path))
		return NULL;

	projection_plan_beside(self, caller, parent, path);
	g_autoptr(slot_t) slot =
		kustomize_projection_chart(&self->kustomize, caller, path);
	if (slot) {
		/*
		 * The kernel shares a node's attributes among callers. While
		 * readers differ, each must ask for them, to be checked.
		 */
		*final =
			renders_add_reader(self->renders, caller, NULL, slot) &&
			slot_is_uniform(slot);
		return projected_file_new_chart(place, slot);
	}
	if (is_projected_parent(self, caller, path))
		return projected_file_new_parent(place, parent->real);
	return find_archive(self, caller, path, place);
}

static struct projected_file *absent(int code)
{
	errno = code;
	return NULL;
}

bool projection_may_have(struct projection *self, struct node *parent,
			 const char *name)
{
	if (!parent->real || strcmp(name, CHARTS_NAME) == 0 ||
	    g_str_has_suffix(name, ".tgz"))
		return true;

	g_autofree char *path = nodes_path(self->nodes, parent, name);
	return path && plan_table_declares_below(self->plans, path);
}

struct projected_file *projection_lookup(struct projection *self,
					 const struct caller *caller,
					 struct node *parent, const char *name,
					 bool *final)
{
	struct stat status;
	const struct place place = { parent->id, &status, name,
				     caller_reader(caller) };
	bool is_topmost = parent->real;

	if (!is_topmost) {
		status = parent->projected->status;
		if (projected_file_is_in_chart(parent->projected))
			return projected_file_new_member(&place,
							 parent->projected);
	}

	g_autofree char *path = nodes_path(self->nodes, parent, name);
	if (!path)
		return absent(is_topmost ? ENOENT : ESTALE);
	if (caller->view == VIEW_REAL ||
	    (is_topmost && !backing_stat(self->backing, parent, &status)))
		return absent(ENOENT);

	struct projected_file *projected =
		find(self, caller, parent, path, &place, final);
	return projected ?: absent(ENOENT);
}

/* A GETATTR on its way. It holds a reference to the node. */
struct getattr_request {
	struct node *node;
	pid_t reader;
	lookup_callback *done;
};

static void getattr_request_free(void *data)
{
	struct getattr_request *getattr = data;

	node_unref(getattr->node);
	g_free(getattr);
}

static void answer_getattr(fuse_req_t req, void *data)
{
	const struct getattr_request *getattr = data;
	const struct projected_file *projected = getattr->node->projected;
	int failure = ENOENT;

	if (!slot_failure(projected->slot)) {
		/* On ESTALE the kernel looks again, and finds a new node. */
		g_auto(content_t) content = projected_file_content(projected);
		bool is_shown =
			projected->generation ==
			slot_generation(projected->slot, getattr->reader);

		failure = content.entry && is_shown ? 0 : ESTALE;
	}
	getattr->done(req, getattr->node, failure);
}

void projection_finish_lookup(struct projection *self, fuse_req_t req,
			      struct node *node, lookup_callback *done)
{
	if (node->projected->kind != PROJECTED_CHART) {
		done(req, node, 0);
		return;
	}

	/* req may be gone once the request has been parked. */
	const struct caller caller = callers_recall(self->callers, req);
	const struct getattr_request getattr = { nodes_ref(self->nodes, node),
						 caller_reader(&caller), done };
	g_autofree char *path = nodes_path(self->nodes, node, NULL);
	g_autoptr(slot_t) slot = slot_ref(node->projected->slot);

	slot_join(slot, getattr.reader, node->projected->generation);
	bool started = slot_fetch(slot);
	slot_wait(slot, getattr.reader, req, answer_getattr,
		  g_memdup2(&getattr, sizeof(getattr)), getattr_request_free);
	if (started && path)
		kustomize_projection_prefetch(&self->kustomize, &caller, path);
}
