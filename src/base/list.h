/* An intrusive, circular, doubly linked list. The head is a link that belongs to no item. */
#ifndef BASE_LIST_H
#define BASE_LIST_H

#include <stdbool.h>
#include <stddef.h>

typedef struct list {
    struct list *previous;
    struct list *next;
} list;

#define CONTAINER_OF(pointer, type, member)                                                        \
    ((type *)(void *)((char *)(pointer)-offsetof(type, member)))

static inline void list_init(list *link) {
    link->previous = link;
    link->next = link;
}

/* For a head: the list has no items. For an item's link: it is in no list. */
static inline bool list_is_empty(const list *link) {
    return link->next == link;
}

static inline void list_insert_before(list *position, list *link) {
    link->previous = position->previous;
    link->next = position;
    position->previous->next = link;
    position->previous = link;
}

static inline void list_append(list *head, list *link) {
    list_insert_before(head, link);
}

static inline void list_remove(list *link) {
    link->previous->next = link->next;
    link->next->previous = link->previous;
    list_init(link);
}

#endif
