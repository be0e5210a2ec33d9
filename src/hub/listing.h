/* Asks the hub which commit a revision stands for, and what files that commit has. */
#ifndef HUB_LISTING_H
#define HUB_LISTING_H

#include "hub/client.h"
#include "hub/files.h"

bool listing_fetch(hub_client *client, file_list *list, plim_error *error);

#endif
