// Drawing in two passes. The first stores each pixel's colour, shade, position and row; the second tints
// it by its row's part. So an edit redraws only pixels, however many faces there are, and a click is a look-up.

import { THREE } from "nicegui-scene";

const WIDTH = 4096; // of the texture that holds each row's part
export const PALETTE = 1024;
export const DIVIDED = -2; // a face that its shards replace; -1 is no part

const PARTS = `
  uniform highp isampler2D owners;
  uniform highp sampler2D palette; // for each part a tint; below it an offset, and whether it is hidden
  vec4 style(float row, int line) {
    int at = int(row);
    return texelFetch(palette, ivec2(texelFetch(owners, ivec2(at % ${WIDTH}, at / ${WIDTH}), 0).r + 2, line), 0);
  }
`;

const PLACE = `${PARTS}
  uniform float explosion, shrunk, pointSize;
  in float row;
  in vec3 rgb;
  flat out float vRow;
  out vec3 vSpot, vSeen, vNormal, vRgb;
  out vec2 vUv;
  void main() {
    vec4 moved = style(row, 1);
    vec4 seen = modelViewMatrix * vec4((position + explosion * moved.xyz) / shrunk, 1.);
    gl_Position = moved.w > 0. ? vec4(2., 2., 2., 1.) : projectionMatrix * seen;
    gl_PointSize = max(2., pointSize * projectionMatrix[1][1] / -seen.z);
    vRow = row + 1.;
    vSpot = position;
    vSeen = seen.xyz;
    vNormal = normalMatrix * normal;
    vRgb = rgb;
    vUv = uv;
  }
`;

const STORE = `
  uniform sampler2D image;
  uniform vec4 factor;
  uniform float cutoff;
  flat in float vRow;
  in vec3 vSpot, vSeen, vNormal, vRgb;
  in vec2 vUv;
  layout(location = 0) out vec4 look;
  layout(location = 1) out vec4 spot;
  void main() {
    vec4 colour = factor;
    #ifdef PAINTED
      colour.rgb *= vRgb;
    #endif
    #ifdef TEXTURED
      colour *= texture(image, vUv);
    #endif
    #ifdef SEE_THROUGH // glass covers from one to all of each four pixels
      ivec2 odd = ivec2(gl_FragCoord.xy) & 1;
      if (colour.a < max(cutoff, float(2 * (odd.x ^ odd.y) + odd.y) * .28)) discard;
    #elif defined(CUT_OUT)
      if (colour.a < cutoff) discard;
    #endif
    #ifdef BALLS // points have no normals
      vec2 across = (2. * gl_PointCoord - 1.) * vec2(1., -1.);
      if (dot(across, across) > 1.) discard;
      vec3 facing = normalize(vec3(across, 1.));
    #else
      vec3 facing = normalize(cross(dFdx(vSeen), dFdy(vSeen)));
    #endif
    #ifdef SMOOTH
      facing = faceforward(normalize(vNormal), -facing, vNormal);
    #endif
    look = vec4(colour.rgb, .5 + .5 * dot(facing, vec3(-.36, .58, .73)));
    #ifdef BALLS
      look.a *= clamp(.9 + .45 * (vSeen.z - viewMatrix[3].z), .4, 1.1); // darker with depth
    #endif
    spot = vec4(vSpot, vRow);
  }
`;

// What is not lit turns pale and grey, so that a lit part differs in more than hue.
const TINT = `${PARTS}
  uniform highp sampler2D looks, spots;
  uniform float fade;
  out vec4 shown;
  void main() {
    ivec2 at = ivec2(gl_FragCoord.xy);
    float row = texelFetch(spots, at, 0).w;
    if (row == 0.) discard;
    vec4 look = texelFetch(looks, at, 0), tint = style(row - 1., 0);
    float grey = dot(look.rgb, vec3(.3, .6, .1));
    vec3 colour = mix(look.rgb, vec3(.68, .7, .74) + .22 * grey, fade);
    colour = mix(colour, tint.rgb * (.88 + .2 * grey), tint.a);
    // A black surface has no shading to show its form, so it gets a sheen and light creases.
    float crease = max(
      abs(texelFetch(looks, at + ivec2(2, 0), 0).a - look.a), abs(texelFetch(looks, at + ivec2(0, 2), 0).a - look.a));
    float dark = 1. - smoothstep(.05, .3, max(colour.r, max(colour.g, colour.b)));
    float sheen = dark * (.24 * look.a * look.a * look.a + .2 * smoothstep(.06, .15, crease));
    shown = vec4(colour * (.3 + .7 * look.a) + sheen, 1.);
  }
`;

function table(data, width, format, type) {
  const texture = new THREE.DataTexture(data, width, data.length / width / (format === THREE.RGBAFormat ? 4 : 1), format, type);
  return Object.assign(texture, { needsUpdate: true });
}

export class Paint {
  constructor(renderer) {
    this.renderer = renderer;
    const nearest = { minFilter: THREE.NearestFilter, magFilter: THREE.NearestFilter };
    this.stored = new THREE.WebGLRenderTarget(1, 1, { count: 2, ...nearest });
    const [looks, spots] = this.stored.textures;
    spots.type = THREE.FloatType;
    const palette = table(new Float32Array(2 * 4 * PALETTE), PALETTE, THREE.RGBAFormat, THREE.FloatType);
    const values = { owners: null, palette, looks, spots, fade: 0, explosion: 0, shrunk: 1, pointSize: 0 };
    this.uniforms = Object.fromEntries(Object.entries(values).map(([name, value]) => [name, { value }]));
    const screen = this.shader("void main() { gl_Position = vec4(position.xy, 0., 1.); }", TINT, { depthTest: false });
    this.screen = Object.assign(new THREE.Mesh(new THREE.PlaneGeometry(2, 2), screen), { frustumCulled: false });
  }

  shader(vertexShader, fragmentShader, { uniforms, ...options }) {
    return new THREE.ShaderMaterial({
      glslVersion: THREE.GLSL3,
      vertexShader,
      fragmentShader,
      uniforms: { ...this.uniforms, ...uniforms },
      blending: THREE.NoBlending,
      ...options,
    });
  }

  material({ attributes, points, factor, cutoff, blend }, image) {
    return this.shader(PLACE, STORE, {
      side: THREE.DoubleSide,
      uniforms: { image: { value: image }, factor: { value: factor }, cutoff: { value: cutoff } },
      defines: {
        PAINTED: "rgb" in attributes,
        SMOOTH: "normal" in attributes,
        TEXTURED: Boolean(image),
        SEE_THROUGH: blend,
        CUT_OUT: cutoff > 0,
        BALLS: points,
      },
    });
  }

  // `owners` holds the part of each row.
  setOwners(owners) {
    const padded = new Int16Array(Math.ceil(owners.length / WIDTH) * WIDTH);
    padded.set(owners);
    this.uniforms.owners.value?.dispose();
    this.uniforms.owners.value = table(padded, WIDTH, THREE.RedIntegerFormat, THREE.ShortType);
  }

  // `styles` maps parts to their look. What has no tint fades by `fade`.
  setStyles(styles, fade, explosion) {
    const palette = this.uniforms.palette.value;
    palette.image.data.fill(0);
    for (const [part, style] of Object.entries({ ...styles, [DIVIDED]: { hidden: true } })) {
      const { colour = [0, 0, 0], strength = 0, offset = [0, 0, 0], hidden } = style;
      palette.image.data.set([...colour.map((byte) => byte / 255), strength], 4 * (part - DIVIDED));
      palette.image.data.set([...offset, hidden ? 1 : 0], 4 * (PALETTE + (part - DIVIDED)));
    }
    palette.needsUpdate = true;
    this.uniforms.fade.value = fade;
    this.uniforms.explosion.value = explosion;
    this.uniforms.shrunk.value = 1 + 0.7 * explosion; // so that it stays in view
  }

  store(scene, camera, anew) {
    this.renderer.autoClear = anew;
    this.renderer.setRenderTarget(this.stored);
    this.renderer.render(scene, camera);
    this.renderer.autoClear = true;
    this.renderer.setRenderTarget(null);
  }

  tint(camera) {
    this.renderer.render(this.screen, camera);
  }

  // The row and position at a pixel, or null. Even pixels are those that glass always covers.
  at(x, y) {
    const spot = new Float32Array(4);
    this.renderer.readRenderTargetPixels(this.stored, x & ~1, y & ~1, 1, 1, spot, undefined, 1);
    return spot[3] ? { row: spot[3] - 1, position: new THREE.Vector3(...spot) } : null;
  }
}
