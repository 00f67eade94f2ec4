// Materials that look up each pixel's region in the grid of display.py, and tint it.

import { THREE } from "nicegui-scene";

const CLAY = "#b9c0cc";

const DECLARATIONS = `
  uniform highp sampler3D grid;
  uniform highp sampler3D marks;
  uniform sampler2D tints;
  uniform float fade;
  uniform bool picking;
  varying vec3 cell;

  // The eight cells around a spot vote by nearness, which smooths the borders.
  int region(highp sampler3D grid) {
    int slots[8];
    float weights[8];
    for (int i = 0; i < 8; i++) {
      ivec3 corner = ivec3(i & 1, i >> 1 & 1, i >> 2);
      vec3 share = mix(1. - fract(cell), fract(cell), vec3(corner));
      slots[i] = int(texelFetch(grid, ivec3(cell) + corner, 0).r * 255. + .5);
      weights[i] = share.x * share.y * share.z;
    }
    int winner = 255;
    float most = 0.;
    for (int i = 0; i < 8; i++) {
      float votes = 0.;
      for (int j = 0; j < 8; j++) votes += slots[i] == slots[j] ? weights[j] : 0.;
      if (votes > most) { most = votes; winner = slots[i]; }
    }
    return winner;
  }
`;

// What is not lit turns pale and grey, so that a lit part differs in more than hue.
const TINT = `
  int slot = picking ? region(grid) : region(marks);
  vec4 tint = texelFetch(tints, ivec2(slot, 0), 0);
  vec3 pale = vec3(.5, .52, .56) + .25 * dot(diffuseColor.rgb, vec3(.3, .6, .1));
  diffuseColor.rgb = mix(mix(diffuseColor.rgb, pale, fade), tint.rgb, tint.a);
`;

// Points have no normals, so each is shaded as a ball, and darkens with depth.
const BALL = `
  vec2 across = 2. * gl_PointCoord - 1.;
  if (dot(across, across) > 1.) discard;
  vec3 facing = vec3(across, sqrt(1. - dot(across, across)));
  diffuseColor.rgb *= (.55 + .45 * dot(facing, vec3(-.3, -.45, .84))) * clamp(.85 + .35 * nearness, .4, 1.15);
`;

function texture({ slots, size }) {
  const cells = new THREE.Data3DTexture(Uint8Array.from(atob(slots), (byte) => byte.charCodeAt(0)), ...size);
  return Object.assign(cells, { format: THREE.RedFormat, needsUpdate: true });
}

export class Paint {
  constructor() {
    this.tints = new THREE.DataTexture(new Uint8Array(256 * 4), 256, 1);
    this.tints.colorSpace = THREE.SRGBColorSpace;
    this.uniforms = {
      grid: { value: null },
      marks: { value: null },
      toGrid: { value: new THREE.Matrix4() },
      tints: { value: this.tints },
      fade: { value: 0 },
      picking: { value: false },
    };
  }

  setGrid(grid, toGrid) {
    this.setMarks(null);
    this.uniforms.grid.value?.dispose();
    this.uniforms.marks.value = this.uniforms.grid.value = texture(grid);
    this.uniforms.toGrid.value = toGrid;
  }

  // Tint by a grid that also holds masks, or by the regions again. Clicks always pick regions.
  setMarks(marked) {
    const { grid, marks } = this.uniforms;
    if (marks.value !== grid.value) marks.value.dispose();
    marks.value = marked ? texture(marked) : grid.value;
  }

  // `tints` maps slots to [CSS colour, strength]. The rest of the object fades by `fade`.
  setTints(tints, fade) {
    this.tints.image.data.fill(0);
    for (const [slot, [colour, strength]] of Object.entries(tints)) {
      const rgb = parseInt(colour.slice(1), 16);
      this.tints.image.data.set([rgb >> 16, (rgb >> 8) & 255, rgb & 255, 255 * strength], 4 * slot);
    }
    this.tints.needsUpdate = true;
    this.uniforms.fade.value = fade;
  }

  // Replace a node's material with a matte one of the same colours, which needs no surroundings to reflect.
  dress(node, pointSize) {
    const { map = null, color, vertexColors, alphaTest, transparent, opacity, name } = node.material;
    const bare = !map && !vertexColors && !name && color.getHex() === 0xffffff;
    const look = { map, color: bare ? CLAY : color, vertexColors, alphaTest, transparent, opacity };
    const flatShading = !node.geometry.attributes.normal;
    node.material = node.isPoints
      ? new THREE.PointsMaterial({ ...look, size: pointSize })
      : new THREE.MeshLambertMaterial({ ...look, flatShading, side: THREE.DoubleSide });
    // Our GLBs hold screen colours as bytes, and linear light as floats.
    node.material.defines = node.geometry.attributes.color?.normalized ? { SCREEN_COLOURS: "" } : {};
    node.material.onBeforeCompile = (shader) => this.extend(shader, node.isPoints);
  }

  extend(shader, isPoints) {
    Object.assign(shader.uniforms, this.uniforms);
    shader.vertexShader = `uniform mat4 toGrid; varying vec3 cell; varying float nearness;
      ${shader.vertexShader}`.replace(
      /}\s*$/,
      `cell = (toGrid * modelMatrix * vec4(position, 1.)).xyz;
      nearness = mvPosition.z - viewMatrix[3].z;
      ${isPoints ? "gl_PointSize = max(gl_PointSize, 2.);" : ""}
      #ifdef SCREEN_COLOURS
        vColor.rgb = pow(vColor.rgb, vec3(2.2));
      #endif
      }`,
    );
    shader.fragmentShader = `${DECLARATIONS} varying float nearness;\n${shader.fragmentShader}`
      .replace("#include <color_fragment>", `$&${TINT}${isPoints ? BALL : ""}`)
      .replace(/}\s*$/, "if (picking) gl_FragColor = vec4(float(slot) / 255., 0., 0., 1.); }");
  }
}
