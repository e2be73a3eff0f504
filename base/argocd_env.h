/* What a tool's environment says about the Argo CD that started it. */
#pragma once

#include <stdbool.h>

/* Kubernetes allows no longer name for an AppProject. */
#define MAX_PROJECT_NAME 253

/* Whether text can be the name of a project. */
bool argocd_env_is_project(const char *text);

/*
 * The project whose application is being rendered, borrowed from environment;
 * or NULL. Argo CD tells this to kustomize and to plugins, but not to the helm
 * and git that it runs itself.
 */
const char *argocd_env_project(char **environment);

/* The same for this process, which is how a command acts for a project. */
const char *argocd_env_own_project(void);

/*
 * Text that names the application and the commit that are being rendered, or
 * NULL. Argo CD tells this to kustomize and to plugins, and their children
 * inherit it. Free it with g_free().
 */
char *argocd_env_render(char **environment);

/*
 * Whether this is the environment that Argo CD makes when it runs helm itself.
 * That names neither an application nor a commit.
 */
bool argocd_env_is_for_helm(char **environment);

/*
 * The proxy that Argo CD has put there from a repository's Secret, borrowed
 * from environment; or NULL. A repo-server whose own variables have the same
 * form cannot be told from that.
 */
const char *argocd_env_secret_proxy(char **environment);
