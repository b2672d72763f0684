/* What a layer is given. Maps are (map, y, x, chip). compiled.py declares the same structures. */

/* All the layers that normalise a map see one mean and variance, so it is measured once. What their
 * gradients owe to those is also summed here, as by_mean + by_slope x (value - mean). */
typedef struct {
    real mean, variance, by_mean, by_slope;
} Statistics;

typedef struct {
    real *values, *gradient;
    Statistics *statistics;
    long count;
} Maps;

typedef struct {
    Maps input, output;
    /* The convolution's size. With a spacing of 2, the input is half of it, spread out by zeros. */
    long height, width, chips, kernel, spacing, is_training, uses_batch;
    real *weight, *bias, *of_weight, *of_bias; /* The weight is (output, y, x, input). */
    /* A part that the layer lacks is NULL. */
    real *scale, *shift, *of_scale, *of_shift, *running_mean, *running_variance;
    double epsilon, momentum;
    real *kept;   /* Dropout's factors, (output, x, chip). */
    real *places; /* Which of its 2 x 2 pixels each pooled value came from. */
} Layer;
