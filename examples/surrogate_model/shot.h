/* The simulation that `surrogate` learns: a shot through the air. */
#ifndef SURROGATE_SHOT_H
#define SURROGATE_SHOT_H

#include <math.h>

#ifdef __CUDACC__
#define ANYWHERE static inline __host__ __device__
#else
#define ANYWHERE static inline
#endif

enum { INPUTS = 3, OUTPUTS = 2 };

/* From a speed, an angle and a drag, each scaled to [-1, 1], to the range in units of 50 m and the
 * time of flight in units of 3 s. Drag that grows with the square of speed has no closed form. */
ANYWHERE void shoot(const float *shot, float *landing)
{
    const float dt = 0.02f, gravity = 9.81f;
    float speed = 30 + 15 * shot[0], angle = 0.8f + 0.5f * shot[1], drag = 0.011f + 0.01f * shot[2];
    float x = 0, y = 0, vx = speed * cosf(angle), vy = speed * sinf(angle), time = 0;
    for (; y >= 0; time += dt) {
        float braking = drag * sqrtf(vx * vx + vy * vy);
        vx -= dt * braking * vx;
        vy -= dt * (braking * vy + gravity);
        x += dt * vx;
        y += dt * vy;
    }
    float late = y / vy; /* the last step went below the ground */
    landing[0] = (x - late * vx) / 50;
    landing[1] = (time - late) / 3;
}

#endif
