/* Runs a cfg in a real Darknet, for record.py. Build with -DALEXEYAB for that fork. */
#include <darknet.h>

#ifdef ALEXEYAB
#define OWN(net) *net
void save_weights(network net, char *path);
void load_weights(network *net, char *path);
#else
#define OWN(net) net
#endif

static void fill(float *numbers, int count, float low, float high) {
    for (int i = 0; numbers && i < count; ++i) numbers[i] = low + (high - low) * drand48();
}

/* Darknet itself lays out the file, so its order is no guess of ours. */
static void write_weights(char *cfg, char *path) {
    network *net = load_network(cfg, 0, 0);
    for (int i = 0; i < net->n; ++i) {
        layer l = net->layers[i];
        int weights = l.nweights, biases = l.out_c;
        if (l.type == CONNECTED) weights = l.inputs * l.outputs, biases = l.outputs;
        if (l.type == LOCAL) weights = l.size * l.size * l.c * l.outputs, biases = l.outputs;
        if (l.type != BATCHNORM && !weights) continue;
        float reach = l.type == SHORTCUT || !weights ? 1 : 2 * sqrtf((float)biases / weights);
        fill(l.weights, weights, -reach, reach);
        fill(l.biases, biases, -.5, .5);
        if (l.type != BATCHNORM && !l.batch_normalize) continue;
        fill(l.scales, biases, -1.5, 1.5);
        fill(l.rolling_mean, biases, -.3, .3);
        fill(l.rolling_variance, biases, .2, 1.5);
    }
    save_weights(OWN(net), path);
}

static void write_detections(network *net, float threshold, float overlap) {
    int count, classes = net->layers[net->n - 1].classes;
#ifdef ALEXEYAB
    detection *found = get_network_boxes(net, 1, 1, threshold, .5, 0, 1, &count, 0);
    layer last = net->layers[net->n - 1]; /* As `darknet detector test` does. */
    if (last.nms_kind == DEFAULT_NMS) do_nms_sort(found, count, classes, overlap);
    else diounms_sort(found, count, classes, overlap, last.nms_kind, last.beta_nms);
#else /* It undoes letterboxing, which a picture of the network's size has none of. */
    int width = net->w ? net->w : 1, height = net->h ? net->h : 1;
    detection *found = get_network_boxes(net, width, height, threshold, .5, 0, 1, &count);
    do_nms_sort(found, count, classes, overlap);
#endif
    FILE *file = fopen("detections", "wb");
    for (int i = 0; i < count; ++i) {
        for (int class = 0; class < classes; ++class) {
            box b = found[i].bbox;
            float row[] = {class, found[i].prob[class], b.x, b.y, b.w, b.h};
            if (row[1]) fwrite(row, sizeof row, 1, file);
        }
    }
    fclose(file);
}

/* Reads net.cfg and input. Writes net.weights, each layer's output and, given thresholds, boxes. */
int main(int argc, char **argv) {
    gpu_index = -1;
    srand48(1);
    write_weights("net.cfg", "net.weights");
    network *net = load_network("net.cfg", 0, 0);
    for (layer *l = net->layers; l < net->layers + net->n; ++l) {
        /* pjreddie's parser leaves these unset, and then crashes on them. */
        if (l->type == DECONVOLUTIONAL) l->groups = 1;
        if (l->type == BATCHNORM && !l->x) l->x = calloc(l->outputs, sizeof(float));
    }
    load_weights(net, "net.weights");
#ifdef ALEXEYAB /* As `darknet detector test` does. */
    fuse_conv_batchnorm(*net);
    calculate_binary_weights(*net);
#endif
    float *input = calloc(net->inputs, sizeof(float));
    fread(input, sizeof(float), net->inputs, fopen("input", "rb"));
    network_predict(OWN(net), input);
    for (int i = 0; i < net->n; ++i) {
        layer l = net->layers[i];
#ifdef ALEXEYAB
        if (l.antialiasing) l = *l.input_layer;
#endif
        char name[16];
        sprintf(name, "%d", i);
        FILE *file = fopen(name, "wb");
        int is_vector = l.type == SOFTMAX || l.type == CONNECTED || l.type == DETECTION;
        float plane[] = {l.type == REGION ? l.h : l.out_h, l.type == REGION ? l.w : l.out_w};
        if (is_vector) plane[0] = plane[1] = 0;
        fwrite(plane, sizeof plane, 1, file);
        fwrite(l.output, sizeof(float), l.outputs, file);
        fclose(file);
    }
    if (argc == 3) write_detections(net, atof(argv[1]), atof(argv[2]));
}
