// Classifies a photograph with the ResNet-18 that export_classifier.py exports. It needs no Python.
// Usage, in the project's folder: classify PHOTOGRAPH.ppm
#include <stdio.h>
#include <stdlib.h>

#include "co_resnet18.h"

enum { SIDE = 224, CLASSES = 1000, SHOWN = 5 };
static const float CROP = 0.95f, MEAN[] = {0.485f, 0.456f, 0.406f}, SPREAD[] = {0.229f, 0.224f, 0.225f};

static float image[3][SIDE][SIDE], probabilities[CLASSES];
static char names[CLASSES][160];

static void require(int holds, const char* otherwise) {
  if (holds) return;
  fprintf(stderr, "classify: %s\n", otherwise);
  exit(1);
}

static void check(co_status status) { require(status == CO_SUCCESS, co_status_text(status)); }

// The middle square, scaled by averaging the pixels under each new one, and normalised.
static void read_photograph(const char* path) {
  int width, height, most;
  FILE* file = fopen(path, "rb");
  require(file && fscanf(file, "P6 %5d %5d %3d", &width, &height, &most) == 3 && most == 255 &&
              width > 0 && height > 0 && fgetc(file) != EOF,
          "expected a binary PPM file with no comments, such as djpeg writes");
  unsigned char(*pixels)[width][3] = malloc(height * sizeof *pixels);
  require(pixels && fread(pixels, height * sizeof *pixels, 1, file) == 1, "the file is cut short");
  fclose(file);
  const float step = CROP * (width < height ? width : height) / SIDE;
  const int taps = step < 1 ? 1 : (int)(step + 0.5f);
  for (int y = 0; y < SIDE; ++y)
    for (int x = 0; x < SIDE; ++x)
      for (int channel = 0; channel < 3; ++channel) {
        const int top = height / 2.0f + (y - SIDE / 2) * step;
        const int left = width / 2.0f + (x - SIDE / 2) * step;
        float sum = 0;
        for (int n = 0; n < taps * taps; ++n) sum += pixels[top + n / taps][left + n % taps][channel];
        image[channel][y][x] = (sum / (255 * taps * taps) - MEAN[channel]) / SPREAD[channel];
      }
  free(pixels);
}

int main(int count, char** arguments) {
  require(count == 2, "usage: classify PHOTOGRAPH.ppm");
  read_photograph(arguments[1]);

  size_t bytes;
  co_resnet18_handle* network;
  check(co_resnet18_workspace_bytes(&bytes));
  check(co_resnet18_create("weights.bin", bytes, &network));
  check(co_resnet18_run(network, image, probabilities, NULL, 0, NULL, NULL));
  check(co_resnet18_destroy(network));

  FILE* file = fopen("classes.txt", "r");
  for (int n = 0; n < CLASSES; ++n)
    require(file && fgets(names[n], sizeof names[n], file), "cannot read classes.txt");
  fclose(file);
  for (int rank = 0; rank < SHOWN; ++rank) {
    int best = 0;
    for (int n = 1; n < CLASSES; ++n) best = probabilities[n] > probabilities[best] ? n : best;
    printf("%5.1f%%  %s", 100 * probabilities[best], names[best]);
    probabilities[best] = -1;
  }
}
