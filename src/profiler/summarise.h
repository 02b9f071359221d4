// Turns a timeline into figures.
#pragma once

#include "profiler/summary.h"
#include "simulator/timing.h"

namespace tilecast::profiler {

// The transfers that feed the engines. Only their bytes count as dram_bytes.
inline bool is_engine_dma(CommandKind kind) { return kind == CommandKind::NeuralDma || kind == CommandKind::TaskDma; }

// Everything but the assumptions.
Summary summarise(const Executable& executable, const Timeline& timeline);

// Its parts. The first follows the critical path, and fills in layers, split and queued_us.
void summarise_layers(const Executable& executable, const Timeline& timeline, Summary& summary);
// Fills in per_chiplet, per_device, macs, dram_bytes and dma_hidden.
void summarise_usage(const Executable& executable, const Timeline& timeline, Summary& summary);

}  // namespace tilecast::profiler
