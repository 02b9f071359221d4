// The commands for an exchange. Within a device, the receiver's Task DMA pulls. Between devices the sender's Device
// HDMA pushes, and the receiver's Device Sync confirms. Where a link cannot reach shared memory, data passes through
// DRAM.
#pragma once

#include "compiler/bufferize/list_builder.h"

namespace tilecast {

void add_exchange_commands(ListBuilder& builder, const Op& op);

}  // namespace tilecast
