// Graphs that change, nest, allocate and launch themselves. Usage: graphs WAY. Link it with -lcuda.
#include <algorithm>
#include <numeric>
#include <random>

#include "ways.h"

__constant__ int weight;

__global__ void weigh(int *out) {
  *out = 10 * *out + weight;  // @weighed
}

__global__ void step(int *to, const int *from, int more) {
  *to = 3 * *from + more;  // @stepped
}

__global__ void repeat(int *count) {
  if (++*count < 300) cudaGraphLaunch(cudaGetCurrentGraphExec(), cudaStreamGraphTailLaunch);
}

__global__ void loop(cudaGraphConditionalHandle again, int *count) { cudaGraphSetConditional(again, ++*count < 5); }

__global__ void retune(cudaGraphDeviceNode_t node) { cudaGraphKernelNodeSetParam(node, 2 * sizeof(int *), 9); }

cudaStream_t stream;

template <typename Work> cudaGraph_t captured(Work work) {
  cudaGraph_t graph;
  MUST(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  work();
  MUST(cudaStreamEndCapture(stream, &graph));
  return graph;
}

cudaGraphExec_t instantiated(cudaGraph_t graph, int flags = 0) {
  cudaGraphExec_t executable;
  MUST(cudaGraphInstantiate(&executable, graph, flags));
  return executable;
}

void run(cudaGraphExec_t executable, const int *result, int count = 1) {
  MUST(cudaGraphLaunch(executable, stream));
  for (int i = 0; i < count; i++) printf("%d ", fetch(result + i));
}

void constant() {
  int *out = zeroed(1), *weights;
  MUST(cudaMallocHost(&weights, 8));
  cudaGraphExec_t executable = instantiated(captured([&] {
    for (int i = 0; i < 2; i++) {
      MUST(cudaMemcpyToSymbolAsync(weight, weights + i, 4, 0, cudaMemcpyDefault, stream));
      weigh<<<1, 1, 0, stream>>>(out);
    }
  }));
  for (int round = 1; round < 5; round += 2) weights[0] = round, weights[1] = round + 1, run(executable, out);
}

// Node N reads the cell of its first dependency. `order` is the order in which the nodes are made.
cudaGraph_t assembled(const std::vector<std::vector<int>> &dependencies, const std::vector<int> &order, int *cells, int more, std::vector<cudaGraphNode_t> &nodes) {
  cudaGraph_t graph;
  MUST(cudaGraphCreate(&graph, 0));
  nodes.resize(order.size());
  for (int node : order) {
    int *to = cells + node, *from = dependencies[node].empty() ? to : cells + dependencies[node][0], own = more + node;
    void *arguments[] = {&to, &from, &own};
    cudaKernelNodeParams parameters = {(void *)step, dim3(1), dim3(1), 0, arguments, nullptr};
    MUST(cudaGraphAddKernelNode(&nodes[node], graph, nullptr, 0, &parameters));
  }
  for (size_t node = 0; node < nodes.size(); node++)
    for (int earlier : dependencies[node]) MUST(cudaGraphAddDependencies(graph, &nodes[earlier], &nodes[node], nullptr, 1));
  return graph;
}

// Updates random graphs from copies whose nodes were made in another order, but for the sinks.
void updated() {
  std::mt19937 random(1);
  for (int round = 0; round < 12; round++) {
    const int count = 7;
    std::vector<std::vector<int>> dependencies(count);
    std::vector<int> order(count), is_sink(count, 1);
    for (int node = 0; node < count; node++) {
      for (int earlier = 0; earlier < node; earlier++)
        if (random() % 3 == 0) dependencies[node].push_back(earlier), is_sink[earlier] = 0;
      std::shuffle(dependencies[node].begin(), dependencies[node].end(), random);
    }
    std::iota(order.begin(), order.end(), 0);
    int *cells = zeroed(count);
    std::vector<cudaGraphNode_t> nodes, others;
    cudaGraphExec_t executable = instantiated(assembled(dependencies, order, cells, 1, nodes));
    auto sinks = std::stable_partition(order.begin(), order.end(), [&](int node) { return !is_sink[node]; });
    std::shuffle(order.begin(), sinks, random);
    cudaGraphExecUpdateResultInfo result;
    MUST(cudaGraphExecUpdate(executable, assembled(dependencies, order, cells, 100, others), &result));
    run(executable, cells, count);
    MUST(cudaGraphNodeSetEnabled(executable, nodes[round % count], 0));
    run(executable, cells, count);
  }
}

extern "C" int set_as_cuda_11(CUgraphExec, CUgraphNode, const void *) asm("cuGraphExecKernelNodeSetParams");

void old_names() {
  int *cell = zeroed(1), more = 40;
  std::vector<cudaGraphNode_t> nodes;
  cudaGraphExec_t executable = instantiated(assembled({{}}, {0}, cell, 1, nodes));
  void *arguments[] = {&cell, &cell, &more};
  CUDA_KERNEL_NODE_PARAMS_v1 parameters = {nullptr, 1, 1, 1, 1, 1, 1, 0, arguments, nullptr};
  MUST(cudaGetFuncBySymbol(&parameters.func, (void *)step));
  MUST(set_as_cuda_11(executable, nodes[0], &parameters));
  run(executable, cell), run(executable, cell);
}

void nested() {
  int *cells = zeroed(2);
  auto inner = [&](int more) { return captured([&] { step<<<1, 1, 0, stream>>>(cells + 1, cells, more); }); };
  cudaGraph_t outer = captured([&] { step<<<1, 1, 0, stream>>>(cells, cells, 1); });
  cudaGraphNode_t first, child;
  size_t count = 1;
  MUST(cudaGraphGetNodes(outer, &first, &count));
  MUST(cudaGraphAddChildGraphNode(&child, outer, &first, 1, inner(20)));
  cudaGraphExec_t executable = instantiated(outer);
  run(executable, cells, 2);
  MUST(cudaGraphExecChildGraphNodeSetParams(executable, child, inner(50)));
  run(executable, cells, 2);
}

void allocating() {
  int *out = zeroed(1);
  cudaGraphExec_t executable = instantiated(captured([&] {
    int *scratch;
    MUST(cudaMallocAsync(&scratch, 4, stream));
    MUST(cudaMemsetAsync(scratch, 1, 4, stream));
    step<<<1, 1, 0, stream>>>(out, scratch, 2);
    MUST(cudaFreeAsync(scratch, stream));
  }));
  run(executable, out), run(executable, out);
}

void relaunching() {
  int *cells = zeroed(2);
  cudaGraph_t graph = captured([&] { step<<<1, 1, 0, stream>>>(cells + 1, cells, 0), repeat<<<1, 1, 0, stream>>>(cells); });
  cudaGraphExec_t executable = instantiated(graph, cudaGraphInstantiateFlagDeviceLaunch);
  MUST(cudaGraphUpload(executable, stream));
  run(executable, cells, 2);
}

void retuned() {
  int *cell = zeroed(1);
  cudaLaunchAttribute attribute = {cudaLaunchAttributeDeviceUpdatableKernelNode};
  attribute.val.deviceUpdatableKernelNode = {1, nullptr};
  cudaLaunchConfig_t configuration = {dim3(1), dim3(1), 0, stream, &attribute, 1};
  cudaGraphExec_t executable = instantiated(captured([&] { MUST(cudaLaunchKernelEx(&configuration, step, cell, cell, 1)); }));
  MUST(cudaGraphUpload(executable, stream));
  retune<<<1, 1, 0, stream>>>(attribute.val.deviceUpdatableKernelNode.devNode);
  run(executable, cell);
}

void conditional() {
  int *cells = zeroed(2);
  cudaGraph_t graph = captured([&] { step<<<1, 1, 0, stream>>>(cells + 1, cells + 1, 7); });
  cudaGraphNodeParams node = {cudaGraphNodeTypeConditional};
  cudaGraphNode_t made;
  MUST(cudaGraphConditionalHandleCreate(&node.conditional.handle, graph, 1, cudaGraphCondAssignDefault));
  node.conditional.type = cudaGraphCondTypeWhile, node.conditional.size = 1;
  MUST(cudaGraphAddNode(&made, graph, nullptr, nullptr, 0, &node));
  MUST(cudaStreamBeginCaptureToGraph(stream, node.conditional.phGraph_out[0], nullptr, nullptr, 0, cudaStreamCaptureModeGlobal));
  loop<<<1, 1, 0, stream>>>(node.conditional.handle, cells);
  MUST(cudaStreamEndCapture(stream, nullptr));
  run(instantiated(graph), cells, 2);
}

int main(int, char **argv) {
  stream = new_stream();
  WAY(constant) WAY(updated) WAY(old_names) WAY(nested) WAY(allocating) WAY(relaunching) WAY(retuned) WAY(conditional)
}
