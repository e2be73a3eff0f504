/* Which names are projected: the answers to LOOKUP and the GETATTR after it. */
#include "fs/projection/private.h"

#include "base/path.h"
#include "base/timing.h"
#include "fs/projection/worktree_root.h"

#include <errno.h>
#include <string.h>

enum gate {
	GATE_OPEN,
	GATE_WAIT,
	GATE_SHUT,
};

/* For the topmost projected name on a path, which every walk passes. */
static enum gate gate_at(struct projection *self, const struct caller *caller,
			 const char *path)
{
	if (caller->role != ROLE_UNKNOWN)
		return GATE_OPEN;

	g_autofree char *directory = path_parent(path);
	g_auto(worktree_root_t) top =
		worktree_root_open(self->mount, caller, directory);
	int64_t age = worktree_root_lock_age(&top);
	if (age < 0 || age > INDEX_LOCK_LIFETIME)
		return GATE_OPEN;
	if (age < INDEX_LOCK_WAIT)
		return GATE_WAIT;

	/* The caller may now run helm to pull the chart, which must not find
	 * it. */
	plan_table_remove(self->plans, path);
	return GATE_SHUT;
}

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
				   const struct place *place)
{
	if (strcmp(place->name, PROJECTED_IGNORE_NAME) == 0)
		return !parent->real && parent->projected->shows_ignore
			       ? projected_file_new_ignore(place)
			       : NULL;

	projection_plan_beside(self, caller, parent, path);
	g_autoptr(slot_t) slot =
		kustomize_projection_chart(&self->kustomize, caller, path);
	if (slot)
		return projected_file_new_chart(place, slot);
	if (is_projected_parent(self, caller, path))
		return projected_file_new_parent(place, parent->real);
	return find_archive(self, caller, path, place);
}

static struct projected_file *absent(int code)
{
	errno = code;
	return NULL;
}

/* Spares nearly every missing name the rest of the work. */
static bool may_be_projected(struct projection *self, const char *path)
{
	return plan_table_declares_below(self->plans, path) ||
	       strcmp(path_name(path), CHARTS_NAME) == 0 ||
	       g_str_has_suffix(path, ".tgz");
}

struct projected_file *projection_lookup(struct projection *self,
					 fuse_req_t req, struct node *parent,
					 const char *name, bool *final)
{
	struct stat status;
	const struct place place = { parent->id, &status, name };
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
	if (is_topmost && !may_be_projected(self, path))
		return absent(ENOENT);

	struct caller caller = caller_of(req);
	if (caller.role == ROLE_GIT ||
	    (is_topmost && !backing_stat(self->backing, parent, &status)))
		return absent(ENOENT);

	g_autoptr(projected_file_t) projected =
		find(self, &caller, parent, path, &place);
	enum gate gate = projected && is_topmost ? gate_at(self, &caller, path)
						 : GATE_OPEN;
	if (!projected || gate == GATE_SHUT)
		return absent(ENOENT);

	if (gate == GATE_WAIT ||
	    (projected->kind == PROJECTED_CHART &&
	     !slot_add_reader(projected->slot, caller.process)))
		*final = false;
	return g_steal_pointer(&projected);
}

/* A GETATTR on its way. The kernel keeps the node alive until the answer. */
struct getattr_request {
	struct projection *projection;
	struct timer *timer;
	struct node *node;
	lookup_callback *done;
};

static void conclude(fuse_req_t req, void *data)
{
	const struct getattr_request *getattr = data;
	const struct projected_file *projected = getattr->node->projected;
	int failure = 0;

	if (slot_failure(projected->slot)) {
		failure = ENOENT;
	} else {
		/* On ESTALE the kernel looks again, and finds a new node. */
		g_auto(content_t) content = projected_file_content(projected);

		failure = content.entry ? 0 : ESTALE;
	}
	getattr->done(req, getattr->node, failure);
}

static void await_chart(const struct getattr_request *getattr, fuse_req_t req,
			const struct caller *caller, const char *path)
{
	g_autoptr(slot_t) slot = slot_ref(getattr->node->projected->slot);

	slot_add_reader(slot, caller->process);
	bool started = slot_fetch(slot);
	slot_wait(slot, req, conclude, g_memdup2(getattr, sizeof(*getattr)),
		  g_free);
	if (started && path)
		kustomize_projection_prefetch(&getattr->projection->kustomize,
					      caller, path);
}

static bool has_real_parent(struct projection *self, const struct node *node)
{
	g_autofree char *name = NULL;
	struct node *parent = nodes_parent(self->nodes, node, &name);
	if (!parent)
		return false;

	bool real = parent->real;
	nodes_unref(self->nodes, parent);
	return real;
}

static void answer_getattr(fuse_req_t req, void *data)
{
	const struct getattr_request *getattr = data;
	struct projection *self = getattr->projection;
	struct node *node = getattr->node;
	struct caller caller = caller_of(req);
	g_autofree char *path = nodes_path(self->nodes, node, NULL);
	enum gate gate = path && has_real_parent(self, node)
				 ? gate_at(self, &caller, path)
				 : GATE_OPEN;

	if (gate == GATE_WAIT)
		timer_defer(getattr->timer, req, answer_getattr,
			    g_memdup2(getattr, sizeof(*getattr)), g_free);
	else if (gate == GATE_OPEN && node->projected->kind == PROJECTED_CHART)
		await_chart(getattr, req, &caller, path);
	else
		getattr->done(req, node, gate == GATE_SHUT ? ENOENT : 0);
}

void projection_finish_lookup(struct projection *self, struct timer *timer,
			      fuse_req_t req, struct node *node,
			      lookup_callback *done)
{
	struct getattr_request getattr = { self, timer, node, done };

	if (node->projected->kind == PROJECTED_MEMBER)
		done(req, node, 0);
	else
		answer_getattr(req, &getattr);
}
