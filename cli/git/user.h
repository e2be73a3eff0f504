/* Reads the settings and secrets with which the user's git would connect. */
#pragma once

#include "fetch/protocol/git_call.h"

#define GIT_REWRITE_FIX \
	"to cache remote bases, install git and add the rule in \"man git-remote-chartfs\""

struct git_user {
	struct git_access access; /* owns its strings */
	struct request *request;  /* the one in access */
	char *credential;	  /* what "git credential fill" said, or NULL */
	bool is_http;
	bool has_asked;
	bool needs_direct; /* the cache cannot honour one of the settings */
};

struct git_user *git_user_new(const char *url);
void git_user_free(struct git_user *user);

/* Asks git for an HTTP password, at most once. Returns whether it got one. */
bool git_user_get_password(struct git_user *user);

/* Lets git's credential helpers store a password that has worked. */
void git_user_approve(struct git_user *user);

/* The shell command that git would run as ssh. */
char *git_user_ssh_command(void);

/*
 * Returns the URL that git would fetch from, without any "chartfs::". Sets
 * *uses_cache to whether git would hand it to git-remote-chartfs.
 */
char *git_user_rewrite(const char *remote, bool *uses_cache);

typedef struct git_user git_user_t;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(git_user_t, git_user_free)
