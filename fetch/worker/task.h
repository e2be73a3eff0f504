/* A task serves one message from the engine, and then does its follow-ups. */
#pragma once

#include "fetch/protocol/message.h"
#include "fetch/worker/common/job.h"

/* Queues a task with a copy of job. Takes message's body. Never blocks. */
void task_submit(const struct job *job, enum slow_transfers slow_transfers,
		 struct message *message);

/* Whether any task has a transfer whose bytes are arriving. */
bool tasks_are_receiving(void);

/* Whether any task has had one lately, and may yet store what it brought. */
bool tasks_were_receiving(void);

/* Sends the engine a message that has no body. */
void task_send_empty(enum message_kind kind, uint64_t id);
