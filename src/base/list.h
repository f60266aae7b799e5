/* An intrusive circular list. A head needs list_init(); a zeroed node is simply not linked. */
#pragma once

#include "base/scope.h"

#include <stdbool.h>

struct list {
    struct list *prev, *next;
};

#define LIST_INITIALIZER(head)                                                                     \
    {                                                                                              \
        &(head), &(head)                                                                           \
    }

/* The first item, or NULL. */
#define list_first(head, type, member)                                                             \
    (list_empty(head) ? NULL : container_of((head)->next, type, member))

/* Visits each `type *item` in order. The body may unlink `item`, but no other. */
#define list_each(item, head, type, member)                                                        \
    for (type *item = list_item(head, (head)->next, offsetof(type, member)), *item##_next;         \
         item && (item##_next = list_item(head, item->member.next, offsetof(type, member)), true); \
         item = item##_next)

/* Links `item` in a list that is kept in order of the member `key`, behind its equals. */
#define list_insert_by(head, item, type, member, key)                                              \
    do {                                                                                           \
        struct list *next_ = (head);                                                               \
                                                                                                   \
        while (next_->prev != (head) &&                                                            \
               container_of(next_->prev, type, member)->key > (item)->key)                         \
            next_ = next_->prev;                                                                   \
        list_append(next_, &(item)->member);                                                       \
    } while (0)

static inline void *list_item(const struct list *head, struct list *node, size_t offset)
{
    return node == head ? NULL : (char *)node - offset;
}

static inline void list_init(struct list *head)
{
    head->prev = head->next = head;
}

static inline bool list_empty(const struct list *head)
{
    return head->next == head;
}

static inline bool list_linked(const struct list *node)
{
    return node->next != NULL;
}

static inline void list_append(struct list *head, struct list *node)
{
    node->prev = head->prev;
    node->next = head;
    head->prev->next = node;
    head->prev = node;
}

/* Does nothing to a node that is not linked. */
static inline void list_remove(struct list *node)
{
    if (!list_linked(node))
        return;
    node->prev->next = node->next;
    node->next->prev = node->prev;
    node->prev = node->next = NULL;
}
